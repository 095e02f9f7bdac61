// Protection domains, and the memory registrations and address handles in them.

#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <thread>

#include "tests/support/efa_model/node.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

namespace weft::efa_model {
namespace {

constexpr uint64_t kPageBytes = 4096;

// Counts a command that meets the disturbance.
bool Meets(Context& context, Disturbance disturbance) {
  DeviceState& device = context.node.network().device(context.device.number);
  if (device.disturbance != disturbance) return false;
  ++device.counters[kDisturbedCommands];
  return true;
}

void StallDuring(Context& context, Disturbance disturbance) {
  while (Meets(context, disturbance)) std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

enum class Backing { kUnusable, kOrdinary, kRegion };

// What is mapped at [start, end).
Backing Examine(uint64_t start, uint64_t end, bool writable, const Profile& profile) {
  bool region = true;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; start < end && std::getline(maps, line);) {
    char* rest = nullptr;
    const uint64_t from = std::strtoull(line.c_str(), &rest, 16);
    const uint64_t to = std::strtoull(rest + 1, &rest, 16);
    const char* mode = rest + 1;
    if (to <= start) continue;
    if (from > start || mode[0] != 'r' || (writable && mode[1] != 'w')) break;
    region = region && mode[3] == 's' &&
             std::ranges::any_of(profile.region_paths, [&](const std::string& part) {
               return line.find(part) != std::string::npos;
             });
    start = to;
  }
  if (start < end) return Backing::kUnusable;
  return region ? Backing::kRegion : Backing::kOrdinary;
}

int CheckAccess(uint32_t access, const Profile& profile) {
  if ((access & IBV_ACCESS_REMOTE_WRITE) != 0 && (access & IBV_ACCESS_LOCAL_WRITE) == 0) {
    return EINVAL;
  }
  uint32_t supported = uint32_t{IBV_ACCESS_LOCAL_WRITE} | IBV_ACCESS_OPTIONAL_RANGE;
  if (profile.read) supported |= IBV_ACCESS_REMOTE_READ;
  if (profile.write) supported |= IBV_ACCESS_REMOTE_WRITE;
  return (access & ~supported) != 0 ? EOPNOTSUPP : 0;
}

int CheckMemlock(Node& node, uint64_t bytes) {
  if (node.profile().memlock == 0) return EPERM;
  for (const auto& gauges : node.process().gauges) bytes += gauges[kPinnedBytes];
  return bytes > node.profile().memlock ? ENOMEM : 0;
}

// Tells the PD's QPs, and through them those who would read from here, whether it has such an AH.
void PublishAh(const Pd& pd, uint32_t destination) {
  const bool present = pd.device.FindAh(pd, destination) != kNoAh;
  for (const auto& [qpn, qp] : Of(pd.context).qps) {
    if (qp->qp_base.pd == &pd) qp->mailbox->has_ah_for[destination] = present;
  }
}

void Release(Ah& ah, const Device& device) {
  ah.live = false;
  ++ah.generation;
  --device.gauge(kAhs);
}

}  // namespace

uint16_t Device::FindAh(const Pd& pd, uint32_t destination) const {
  for (const Ah& ah : ahs) {
    if (ah.live && ah.pd == &pd && ah.destination == destination) return ah.handle;
  }
  return kNoAh;
}

Pd::Pd(Context& owner)
    : ibv_pd{&owner.context, owner.node.NewPdNumber()}, device(owner.device), usage(device, kPds) {}

Pd::~Pd() {
  for (Ah& ah : device.ahs) {
    if (ah.live && ah.pd == this) Release(ah, device);
  }
}

Mr::Mr(Device& owner, uint64_t pinned_bytes, bool remote_read)
    : ibv_mr{},
      device(owner),
      usage(owner, kMrs),
      pinned(owner, kPinnedBytes, pinned_bytes),
      readable(owner, kRemoteReadMrs, remote_read ? 1 : 0) {}

Mr::~Mr() { device.node->ReleaseLocalKey(lkey); }

#pragma GCC visibility push(default)
extern "C" {

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  Context& owner = Of(context);
  const auto lock = owner.node.Lock();
  if (owner.device.gauge(kPds) >= owner.node.profile().max_pd) return Refuse(ENOMEM);
  auto pd = std::make_unique<Pd>(owner);
  ibv_pd* handle = pd.get();
  owner.pds[handle] = std::move(pd);
  return handle;
}

int ibv_dealloc_pd(ibv_pd* pd) {
  Context& owner = Of(pd->context);
  const auto lock = owner.node.Lock();
  using std::ranges::any_of;
  if (any_of(owner.mrs, [&](const auto& mr) { return mr.second->pd == pd; }) ||
      any_of(owner.qps, [&](const auto& qp) { return qp.second->qp_base.pd == pd; }) ||
      any_of(owner.device.ahs, [&](const Ah& ah) { return ah.live && ah.pd == pd; })) {
    return EBUSY;
  }
  owner.pds.erase(pd);
  return 0;
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* address, size_t length, uint64_t iova, unsigned access) {
  Context& owner = Of(pd->context);
  const Profile& profile = owner.node.profile();
  const auto start = reinterpret_cast<uint64_t>(address);
  if (const int error = CheckAccess(access, profile); error != 0) return Refuse(error);
  if (length == 0 || length > profile.max_mr_size || start + length < start ||
      start % kPageBytes != iova % kPageBytes) {
    return Refuse(EINVAL);
  }
  if (length >= kLargeRegistrationBytes) StallDuring(owner, Disturbance::kStallLargeRegistration);
  const bool writable = (access & IBV_ACCESS_LOCAL_WRITE) != 0;
  const Backing backing = Examine(start, start + length, writable, profile);
  const uint64_t pinned = (start % kPageBytes + length + kPageBytes - 1) / kPageBytes * kPageBytes;

  const auto lock = owner.node.Lock();
  if (const int error = CheckMemlock(owner.node, pinned); error != 0) return Refuse(error);
  if (backing == Backing::kUnusable) return Refuse(EFAULT);
  const uint32_t lkey = owner.device.gauge(kMrs) < profile.max_mr ? owner.node.NewLocalKey() : 0;
  if (lkey == 0) return Refuse(ENOMEM);
  auto mr = std::make_unique<Mr>(owner.device, pinned, (access & IBV_ACCESS_REMOTE_READ) != 0);
  ibv_mr* handle = mr.get();
  *handle = {pd->context, pd, address, length, lkey, lkey, lkey ^ kRemoteKeyBit};
  owner.mrs[handle] = std::move(mr);

  MrState& state = owner.node.process().mrs[lkey % kMaxMrs];
  state.pd = pd->handle;
  state.access = access;
  state.region = backing == Backing::kRegion;
  state.address = start;
  state.iova = iova;
  state.length = length;
  state.lkey = lkey;
  return handle;
}

ibv_mr* ibv_reg_mr_iova(ibv_pd* pd, void* address, size_t length, uint64_t iova, int access) {
  return ibv_reg_mr_iova2(pd, address, length, iova, access);
}

ibv_mr* ibv_reg_mr(ibv_pd* pd, void* address, size_t length, int access) {
  return ibv_reg_mr_iova2(pd, address, length, reinterpret_cast<uint64_t>(address), access);
}

int ibv_dereg_mr(ibv_mr* mr) {
  Context& owner = Of(mr->context);
  StallDuring(owner, Disturbance::kStallDeregistration);
  if (Meets(owner, Disturbance::kRefuseDeregistration)) return errno = ETIME;
  const auto lock = owner.node.Lock();
  // Packets that have arrived are in the memory by now.
  for (const auto& [qpn, qp] : owner.qps) qp->Service();
  owner.mrs.erase(mr);
  return 0;
}

ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attributes) {
  Device& device = Of(pd).device;
  Node& node = *device.node;
  const auto lock = node.Lock();
  const std::optional<uint32_t> destination = DeviceOf(attributes->grh.dgid);
  if (!device.efa || attributes->is_global == 0 || attributes->port_num != 1 ||
      attributes->grh.sgid_index != 0 || !destination) {
    return Refuse(EINVAL);
  }
  const DeviceState& peer = node.network().device(*destination);
  if (!peer.present || peer.zone != node.profile().zone) return Refuse(EINVAL);
  if (device.gauge(kAhs) >= node.profile().max_ah) return Refuse(ENOMEM);

  const size_t number = std::ranges::find(device.ahs, false, &Ah::live) - device.ahs.begin();
  if (number == device.ahs.size()) device.ahs.emplace_back();
  Ah& ah = device.ahs[number];
  static_cast<ibv_ah&>(ah) = {pd->context, pd, static_cast<uint32_t>(number)};
  ah.live = true;
  ah.destination = *destination;
  ++device.gauge(kAhs);
  PublishAh(Of(pd), *destination);
  return &ah;
}

// EFA's completions carry no GRH to make one from.
ibv_ah* ibv_create_ah_from_wc(ibv_pd*, ibv_wc*, ibv_grh*, uint8_t) { return Refuse(EINVAL); }

int ibv_destroy_ah(ibv_ah* handle) {
  Ah& ah = *static_cast<Ah*>(handle);
  Context& owner = Of(ah.context);
  const auto lock = owner.node.Lock();
  if (!ah.live) Abort("an AH was destroyed twice");
  Release(ah, owner.device);
  PublishAh(Of(ah.pd), ah.destination);
  return 0;
}

int efadv_query_ah(ibv_ah* ah, efadv_ah_attr* out, uint32_t size) {
  if (size < offsetof(efadv_ah_attr, ahn) + sizeof out->ahn) return EINVAL;
  std::memset(out, 0, size);
  out->ahn = ah->handle;
  return 0;
}

// The model locks no page, so the host's limit shows only to a test that asks for a limit.
// The sanitizers call this as they start, before their checks and their prlimit can work.
__attribute__((no_sanitize("address", "thread", "undefined"))) int getrlimit(
    __rlimit_resource_t resource, rlimit* limit) noexcept {
  const int result = static_cast<int>(syscall(SYS_prlimit64, 0, resource, nullptr, limit));
  if (result == 0 && resource == RLIMIT_MEMLOCK &&
      std::getenv("WEFT_EFA_MODEL_MEMLOCK") == nullptr) {
    *limit = {RLIM_INFINITY, RLIM_INFINITY};
  }
  return result;
}

}  // extern "C"
#pragma GCC visibility pop
}  // namespace weft::efa_model
