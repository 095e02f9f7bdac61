#include "dataplane/link/rdma/protection_domain.h"

#include <infiniband/verbs.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>

#include "dataplane/base/check.h"
#include "dataplane/base/system_error.h"
#include "dataplane/base/text.h"
#include "dataplane/link/rdma/background.h"

namespace weft {
namespace {

// The transport takes every path to carry this much.
constexpr uint32_t kMinDatagramSize = 512;
constexpr uint32_t kMinReadSize = 4096;

std::optional<uint64_t> SoftMemlockLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return {};
  return limit.rlim_cur;
}

// The kernel honours CAP_IPC_LOCK only in the first user namespace, which maps every id.
bool MayPinWithoutLimit() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {};
  if (syscall(SYS_capget, &header, sets) != 0) return false;
  if ((sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK)) == 0) return false;
  uint64_t inside = 0;
  uint64_t outside = 0;
  uint64_t count = 0;
  return !(std::ifstream("/proc/self/uid_map") >> inside >> outside >> count) ||
         count == UINT32_MAX;
}

uint64_t PinnedKiB() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmPin:") {
  }
  uint64_t pinned = 0;
  status >> pinned;
  return pinned;
}

}  // namespace

std::optional<uint64_t> MemlockLimit() {
  return MayPinWithoutLimit() ? std::nullopt : SoftMemlockLimit();
}

Status PinningError(std::string_view purpose, uint64_t bytes, int error) {
  const std::string what = Concat("cannot pin ", RoundUp(bytes, kKiB) / kKiB, " KiB for ", purpose);
  if (error == EFAULT) {
    return {ErrorCode::kNotSupported,
            Concat(what,
                   ": Linux lets no device write to a file on a disk, or to one that was cut "
                   "short; put --region-dir on tmpfs or hugetlbfs")};
  }
  const std::optional<uint64_t> limit = SoftMemlockLimit();
  if (error == EFAULT) {
    return {ErrorCode::kNotSupported,
            what +
                ": Linux lets no device write to a file on a disk; keep regions in memory, by "
                "giving --region-dir a tmpfs or a hugetlbfs"};
  }
  if (error == ENOMEM && !limit) {
    return {ErrorCode::kResourceExhausted,
            what + ": the device is out of registrations or pages; huge pages need fewer"};
  }
  if ((error != ENOMEM && error != EPERM) || !limit) return SystemError(what, error);
  const uint64_t pinned = PinnedKiB();
  const uint64_t need = pinned + RoundUp(bytes, kKiB) / kKiB;
  return {ErrorCode::kResourceExhausted,
          Concat(what, ": the memlock limit (RLIMIT_MEMLOCK) is ", *limit / kKiB,
                 " KiB, and this needs at least ", need, " KiB with the ", pinned,
                 " KiB already pinned; raise it with `ulimit -l unlimited`, or with "
                 "LimitMEMLOCK=infinity on the gateway's or the container runtime's systemd unit",
                 need * kKiB < *limit ? " (the device may instead be out of registrations or pages)"
                                      : "")};
}

Status CheckRailAddress(const DeviceInfo& ours, const RailAddress& peer) {
  if (peer.kind != ours.kind) {
    return {ErrorCode::kInvalidArgument,
            Concat(ours.name, " is of kind ", DeviceKindName(ours.kind),
                   ", and cannot reach a device of kind ", DeviceKindName(peer.kind))};
  }
  const int queue_pair_bits = ours.kind == DeviceKind::kEfa ? 16 : 24;
  if (peer.queue_pair >> queue_pair_bits != 0 || peer.qkey >> 31 != 0 ||
      peer.max_datagram_size < kMinDatagramSize ||
      (peer.max_read_size != 0 && peer.max_read_size < kMinReadSize)) {
    return {ErrorCode::kProtocolError, "the peer's RDMA address has a field out of range"};
  }
  return {};
}

Result<std::shared_ptr<ProtectionDomain>> ProtectionDomain::Create(
    std::shared_ptr<RdmaDevice> device, size_t max_address_handles) {
  ibv_pd* const domain = ibv_alloc_pd(device->context());
  if (domain == nullptr) {
    const int error = errno;
    return SystemError(Concat("cannot make a protection domain on ", device->info().name), error);
  }
  return ShareForBackgroundDeletion(std::unique_ptr<ProtectionDomain>(
      new ProtectionDomain(std::move(device), domain, max_address_handles)));
}

ProtectionDomain::~ProtectionDomain() {
  device_->address_cache().Forget(domain_);
  ibv_dealloc_pd(domain_);
}

Result<AddressHandle> ProtectionDomain::AddressOf(const RailAddress& peer) const {
  WEFT_RETURN_IF_ERROR(CheckRailAddress(info(), peer));
  return device_->address_cache().Acquire(domain_, peer, max_address_handles_);
}

}  // namespace weft
