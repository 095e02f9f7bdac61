#include "service/resources/sharing/capacities.h"

#include <sys/auxv.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <fstream>

#include "dataplane/base/bytes.h"
#include "dataplane/base/unix_socket.h"
#include "service/resources/sharing/shared_resources.h"

namespace weft {
namespace {

// What an idle gateway has open, and some for the files that it opens in passing.
constexpr uint64_t kOwnDescriptors = 48;
constexpr uint64_t kMostSpareDescriptors = 16384;
constexpr uint64_t kMostUnattachedSockets = 1024;
// These two are kept for libraries, threads' stacks and the heap.
constexpr uint64_t kOwnMappings = 8192;
constexpr uint64_t kOwnAddressSpace = 1536 * kMiB;

uint64_t SoftLimit(decltype(RLIMIT_AS) resource) {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(resource, &limit);
  return limit.rlim_cur;
}

uint64_t MappingsForFabrics() {
  uint64_t limit = 0;
  if (!(std::ifstream("/proc/sys/vm/max_map_count") >> limit)) limit = 65530;  // The default.
  return limit - std::min(kOwnMappings, limit / 2);
}

uint64_t AddressSpaceForFabrics() {
  // The kernel puts these bytes on the first stack, at the top of the address space. Half of that
  // space is left for the gaps between mappings.
  const uint64_t possible = std::bit_ceil(uint64_t{getauxval(AT_RANDOM)}) / 2;
  const uint64_t limit = SoftLimit(RLIMIT_AS);
  return std::min(possible, limit - std::min(kOwnAddressSpace, limit / 4 * 3));
}

}  // namespace

uint64_t UsableMemory() {
  auto bytes = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  for (const char* path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (uint64_t limit = 0; std::ifstream(path) >> limit) bytes = std::min(bytes, limit);
  }
  return bytes;
}

DescriptorPlan DescriptorPlan::Current() {
  const uint64_t limit = SoftLimit(RLIMIT_NOFILE);
  // The quarter of these that is not given out below is for calls to peers, pods' sockets and
  // devices.
  const uint64_t spare = std::min(limit / 4, kMostSpareDescriptors);
  return {.for_fabrics = limit - std::min(limit, kOwnDescriptors + spare),
          .grpc_connections = std::max<uint64_t>(spare / 2, 16),
          .unattached_sockets = std::clamp<uint64_t>(spare / 8, 4, kMostUnattachedSockets),
          .passing_requests = std::max<uint64_t>(spare / 8 / kMaxPacketFds, 2),
          .unread_packets = limit / 2 / kMaxPacketFds};
}

void SetProcessCapacities(SharedResources& shared) {
  // Limits are read each time, since prlimit can change those of a running gateway.
  shared.MeasureCapacity(Shared::kDescriptors,
                         [](uint64_t) { return DescriptorPlan::Current().for_fabrics; });
  shared.MeasureCapacity(Shared::kPassingRequests,
                         [](uint64_t) { return DescriptorPlan::Current().passing_requests; });
  shared.MeasureCapacity(Shared::kUnreadPackets,
                         [](uint64_t) { return DescriptorPlan::Current().unread_packets; });
  shared.MeasureCapacity(Shared::kAddressSpace, [](uint64_t) { return AddressSpaceForFabrics(); });
  shared.SetCapacity(Shared::kMappings, MappingsForFabrics());
  // The budget may count on huge pages, which regions that are not retained cannot use.
  const uint64_t eighth = UsableMemory() / 8;
  shared.SetCapacity(Shared::kRegionMemory, 7 * eighth);
  shared.SetCapacity(Shared::kGatewayMemory, eighth);
}

}  // namespace weft
