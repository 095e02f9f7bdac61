// Protection domains, and the memory registrations and address handles in them.

#include <linux/magic.h>
#include <rdma/efa-abi.h>
#include <rdma/ib_user_verbs.h>
#include <sys/vfs.h>

#include <fstream>
#include <thread>

#include "tests/support/efa_model/commands.h"
#include "tests/support/efa_model/node.h"

namespace weft::efa_model {
namespace {

constexpr uint64_t kPageBytes = 4096;
constexpr uint64_t kHugePageBytes = 2 << 20;

// Counts a command that meets the disturbance.
bool Meets(const Device& device, Disturbance disturbance) {
  if (device.state().disturbance != disturbance) return false;
  ++device.state().counters[kDisturbedCommands];
  return true;
}

void StallDuring(const Device& device, Disturbance disturbance) {
  while (Meets(device, disturbance)) std::this_thread::sleep_for(kStallStep);
}

struct Backing {
  bool can_be_pinned = false;
  bool region = true;
  bool huge = true;
};

// The type of the file system behind a line of /proc/self/maps. A file that has no name any more
// passes for a memfd.
int64_t FileSystemOf(const std::string& line) {
  const size_t path = line.find('/');
  struct statfs found {};
  return path != line.npos && statfs(&line[path], &found) == 0 ? found.f_type : TMPFS_MAGIC;
}

// What is mapped at [start, end).
Backing Examine(uint64_t start, uint64_t end, bool writable, const Profile& profile) {
  const bool aligned = (start | end) % kHugePageBytes == 0;
  Backing backing;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; start < end && std::getline(maps, line);) {
    char* rest = nullptr;
    const uint64_t from = std::strtoull(line.c_str(), &rest, 16);
    const uint64_t to = std::strtoull(rest + 1, &rest, 16);
    const char* mode = rest + 1;
    if (to <= start) continue;
    if (from > start || mode[0] != 'r' || (writable && mode[1] != 'w')) break;
    const bool shared = mode[3] == 's';
    const int64_t file_system = FileSystemOf(line);
    // Linux lets no device write for long to pages that it must write back to a disk.
    if (shared && writable && file_system != TMPFS_MAGIC && file_system != HUGETLBFS_MAGIC) break;
    const auto is_named = [&](const std::string& part) { return line.find(part) != line.npos; };
    backing.region &= shared && std::ranges::any_of(profile.region_paths, is_named);
    // Private memory is taken to have got the transparent huge pages that fit it.
    backing.huge &= shared ? file_system == HUGETLBFS_MAGIC : aligned;
    start = to;
  }
  backing.can_be_pinned = start >= end;
  return backing;
}

uint64_t PagesOf(const ib_uverbs_reg_mr& request, uint64_t page_bytes) {
  return (request.start % page_bytes + request.length + page_bytes - 1) / page_bytes;
}

int CheckRequest(const ib_uverbs_reg_mr& request, const Profile& profile) {
  const uint32_t access = request.access_flags;
  if ((access & IBV_ACCESS_REMOTE_WRITE) != 0 && (access & IBV_ACCESS_LOCAL_WRITE) == 0) {
    return EINVAL;
  }
  uint32_t supported = uint32_t{IBV_ACCESS_LOCAL_WRITE} | IBV_ACCESS_OPTIONAL_RANGE;
  if (profile.read) supported |= IBV_ACCESS_REMOTE_READ;
  if (profile.write) supported |= IBV_ACCESS_REMOTE_WRITE;
  if ((access & ~supported) != 0) return EOPNOTSUPP;
  const bool fits = request.length != 0 && request.length <= profile.max_mr_size &&
                    request.start + request.length > request.start;
  return fits && request.start % kPageBytes == request.hca_va % kPageBytes ? 0 : EINVAL;
}

int CheckMemlock(Node& node, uint64_t bytes) {
  if (node.profile().memlock == 0) return EPERM;
  for (const auto& gauges : node.process().gauges) bytes += gauges[kPinnedBytes];
  return bytes > node.profile().memlock ? ENOMEM : 0;
}

// Tells the PD's QPs, and through them those who would read from here, whether it has such an AH.
void PublishAh(Context& context, const Ah& ah) {
  const bool present = context.device.FindAh(ah.pd, ah.destination) != kNoAh;
  for (const auto& [handle, qp] : context.qps) {
    if (qp.shape().pd == ah.pd) qp.mailbox().has_ah_for[ah.destination] = present;
  }
}

void Release(Ah& ah, const Device& device) {
  ah.live = false;
  ++ah.generation;
  --device.gauge(kAhs);
}

}  // namespace

Mr::Mr(Device& owner, uint32_t local_key, uint64_t pinned_bytes, uint64_t page_count,
       bool remote_read)
    : device(owner),
      key(local_key),
      usage(owner, kMrs),
      pinned(owner, kPinnedBytes, pinned_bytes),
      pages(owner, kPages, page_count),
      readable(owner, kRemoteReadMrs, remote_read ? 1 : 0) {}

Mr::~Mr() { device.node.ReleaseLocalKey(key); }

Context::~Context() {
  qps.clear();
  for (Ah& ah : device.ahs) {
    if (ah.live && pds.contains(ah.pd)) Release(ah, device);
  }
}

int AllocatePd(Context& context, const Command& command) {
  Device& device = context.device;
  if (device.gauge(kPds) >= device.node.profile().max_pd) return ENOMEM;
  const uint32_t pd = device.node.NewPdNumber();
  context.pds.try_emplace(pd, device, kPds);
  return command.Reply(ib_uverbs_alloc_pd_resp{.pd_handle = pd},
                       efa_ibv_alloc_pd_resp{.pdn = static_cast<uint16_t>(pd)});
}

int FreePd(Context& context, const Command& command) {
  const uint32_t pd = command.request<ib_uverbs_dealloc_pd>().pd_handle;
  const auto& mrs = context.device.node.process().mrs;
  using std::ranges::any_of;
  if (any_of(context.mrs, [&](const auto& mr) { return mrs[mr.first % kMaxMrs].pd == pd; }) ||
      any_of(context.qps, [&](const auto& qp) { return qp.second.shape().pd == pd; }) ||
      any_of(context.device.ahs, [&](const Ah& ah) { return ah.live && ah.pd == pd; })) {
    return EBUSY;
  }
  return context.pds.erase(pd) == 1 ? 0 : EINVAL;
}

int Register(Context& context, const Command& command) {
  const auto request = command.request<ib_uverbs_reg_mr>();
  Device& device = context.device;
  const Profile& profile = device.node.profile();
  if (const int error = CheckRequest(request, profile); error != 0) return error;
  if (request.length >= kLargeRegistrationBytes) {
    StallDuring(device, Disturbance::kStallLargeRegistration);
  }
  const Backing backing = Examine(request.start, request.start + request.length,
                                  (request.access_flags & IBV_ACCESS_LOCAL_WRITE) != 0, profile);
  const bool huge = backing.huge && (request.start - request.hca_va) % kHugePageBytes == 0;
  const uint64_t pages = PagesOf(request, huge ? kHugePageBytes : kPageBytes);
  const uint64_t pinned = PagesOf(request, kPageBytes) * kPageBytes;

  const auto lock = device.node.LockForCommand();
  if (!context.pds.contains(request.pd_handle)) return EINVAL;
  if (const int error = CheckMemlock(device.node, pinned); error != 0) return error;
  if (!backing.can_be_pinned) return EFAULT;
  if (device.gauge(kMrs) >= profile.max_mr || device.gauge(kPages) + pages > profile.max_pages) {
    return ENOMEM;
  }
  const uint32_t key = device.node.NewLocalKey();
  if (key == 0) return ENOMEM;
  context.mrs.try_emplace(key, device, key, pinned, pages,
                          (request.access_flags & IBV_ACCESS_REMOTE_READ) != 0);
  ++device.state().counters[kRegistrations];

  MrState& state = device.node.process().mrs[key % kMaxMrs];
  state.pd = request.pd_handle;
  state.access = request.access_flags;
  state.region = backing.region;
  state.address = request.start;
  state.iova = request.hca_va;
  state.length = request.length;
  state.lkey = key;
  return command.Reply(
      ib_uverbs_reg_mr_resp{.mr_handle = key, .lkey = key, .rkey = key ^ kRemoteKeyBit});
}

int Deregister(Context& context, const Command& command) {
  StallDuring(context.device, Disturbance::kStallDeregistration);
  if (Meets(context.device, Disturbance::kRefuseDeregistration)) return ETIME;
  const auto lock = context.device.node.LockForCommand();
  return context.mrs.erase(command.request<ib_uverbs_dereg_mr>().mr_handle) == 1 ? 0 : EINVAL;
}

int CreateAh(Context& context, const Command& command) {
  const auto request = command.request<ib_uverbs_create_ah>();
  Device& device = context.device;
  const Profile& profile = device.node.profile();
  const std::optional<uint32_t> destination = DeviceOf(std::to_array(request.attr.grh.dgid));
  if (!context.pds.contains(request.pd_handle) || request.attr.is_global == 0 ||
      request.attr.port_num != 1 || request.attr.grh.sgid_index != 0 || !destination) {
    return EINVAL;
  }
  const DeviceState& peer = device.node.network().device(*destination);
  if (!peer.present || peer.zone != profile.zone) return EINVAL;
  if (device.gauge(kAhs) >= profile.max_ah) return ENOMEM;

  const uint16_t number = std::ranges::find(device.ahs, false, &Ah::live) - device.ahs.begin();
  if (number == device.ahs.size()) device.ahs.emplace_back();
  Ah& ah = device.ahs[number];
  ah.live = true;
  ah.pd = request.pd_handle;
  ah.destination = *destination;
  ++device.gauge(kAhs);
  PublishAh(context, ah);
  return command.Reply(ib_uverbs_create_ah_resp{.ah_handle = number},
                       efa_ibv_create_ah_resp{.efa_address_handle = number});
}

int DestroyAh(Context& context, const Command& command) {
  const uint32_t number = command.request<ib_uverbs_destroy_ah>().ah_handle;
  std::deque<Ah>& ahs = context.device.ahs;
  if (number >= ahs.size() || !ahs[number].live || !context.pds.contains(ahs[number].pd)) {
    return EINVAL;
  }
  Release(ahs[number], context.device);
  PublishAh(context, ahs[number]);
  return 0;
}

}  // namespace weft::efa_model
