// What a transfer needs done to a region besides the copy. Other gateways ask for it through
// PeeringService, and service/transfers does it, because it is too slow for a poller.
#pragma once

#include <cstdint>
#include <functional>

#include "absl/status/statusor.h"
#include "service/resources/model/resource_types.h"

namespace weft {

struct RegionSpan {
  RegionKey key = 0;
  uint64_t offset = 0;
  uint64_t length = 0;
  bool for_writing = false;
};

class RegionWork {
 public:
  virtual ~RegionWork() = default;

  // Returns the 64-bit XXH3 of a region in any state. It asks `cancelled` every few milliseconds.
  virtual absl::StatusOr<uint64_t> Checksum(const ShortName& name, RegionKey key,
                                            const std::function<bool()>& cancelled) = 0;
  // Maps the pages of a range ahead of the poller, which would otherwise fault on each. It changes
  // no byte, and does nothing before Linux 5.14.
  virtual absl::Status Prefault(const ShortName& name, const RegionSpan& span) = 0;
};

}  // namespace weft
