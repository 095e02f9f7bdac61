#pragma once

#include "service/peering/region_work.h"
#include "service/resources/resource_manager.h"

namespace weft::transfers {

// Works on this gateway's regions, for its own transfers and for those of other gateways.
class LocalRegionWork final : public RegionWork {
 public:
  explicit LocalRegionWork(ResourceManager& resources) : resources_(resources) {}

  absl::StatusOr<uint64_t> Checksum(const ShortName& name, RegionKey key,
                                    const std::function<bool()>& cancelled) override;
  absl::Status Prefault(const ShortName& name, const RegionSpan& span) override;

 private:
  ResourceManager& resources_;
};

}  // namespace weft::transfers
