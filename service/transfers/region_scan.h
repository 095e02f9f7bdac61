// One transfer's pass over one region, which computes the checksum while the copy goes on.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "absl/status/statusor.h"
#include "service/peering/region_work.h"
#include "service/resources/regions/region_access.h"
#include "service/resources/storage/checksum.h"

namespace weft::transfers {

// Each call goes on from the last, and a new scan gives the same answers by reading more. So a scan
// may be dropped at any time, and none outlasts its process.
class RegionScan {
 public:
  // Means what it does in RegionWork.
  absl::StatusOr<uint64_t> Checksum(resources::RegionAccess& access, const ShortName& name,
                                    const ChecksumRequest& request,
                                    const std::function<bool()>& cancelled);

 private:
  struct Prefix {
    resources::RunningChecksum checksum;
    uint64_t length = 0;
  };

  // Drops what was read of bytes that may no longer be there, or that `request` does not cover.
  void Rewind(const ChecksumRequest& request, bool may_have_changed);
  void MapAhead(const RegionView& view, const ChecksumRequest& request);
  absl::Status ReadUpTo(uint64_t length, const RegionView& view,
                        const std::function<bool()>& cancelled);

  Prefix read_;
  // After a comparison, this is what had been read before it. The copy may overwrite the rest.
  std::optional<Prefix> before_comparison_;
  std::optional<uint64_t> changes_;  // The region's count when its first byte was read.
  uint64_t mapped_length_ = 0;
};

}  // namespace weft::transfers
