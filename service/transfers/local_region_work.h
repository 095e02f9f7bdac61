#pragma once

#include "service/peering/region_work.h"
#include "service/resources/regions/region_access.h"

namespace weft::transfers {

// Works on this gateway's regions, for its own transfers and for those of other gateways.
class LocalRegionWork final : public RegionWork {
 public:
  explicit LocalRegionWork(resources::RegionAccess& access) : access_(access) {}

  absl::StatusOr<uint64_t> Checksum(const ShortName& name, RegionKey key,
                                    const std::function<bool()>& cancelled) override;
  absl::Status Prefault(const ShortName& name, const RegionSpan& span) override;

 private:
  resources::RegionAccess& access_;
};

}  // namespace weft::transfers
