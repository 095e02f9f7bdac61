// What a transfer needs done to a region besides the copy. Other gateways ask for it through
// PeeringService, and service/transfers does it, because it is too slow for a poller.
#pragma once

#include <cstdint>
#include <functional>

#include "absl/status/statusor.h"
#include "service/resources/model/resource_types.h"

namespace weft {

// Asks for the checksum of a region's first bytes. v1::ChecksumRegionRequest explains the fields.
struct ChecksumRequest {
  enum class Purpose : uint8_t { kKeepUp, kCompare, kVerify };
  // Finer lengths would let a caller work out the bytes of a region that it may only fill.
  static constexpr uint64_t kLengthUnit = kMiB;

  RegionKey key = 0;
  uint64_t fill_id = 0;
  uint64_t length = 0;
  Purpose purpose = Purpose::kVerify;
  bool for_writing = false;
};

class RegionWork {
 public:
  virtual ~RegionWork() = default;

  // Returns the 64-bit XXH3 of those bytes, whatever the region's state. It asks `cancelled` every
  // few milliseconds.
  virtual absl::StatusOr<uint64_t> Checksum(const ShortName& name, const ChecksumRequest& request,
                                            const std::function<bool()>& cancelled) = 0;
};

}  // namespace weft
