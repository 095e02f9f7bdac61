#pragma once

#include <list>
#include <map>
#include <mutex>
#include <string>

#include "service/peering/region_work.h"
#include "service/resources/regions/region_access.h"
#include "service/transfers/region_scan.h"

namespace weft::transfers {

// Keeps the scans that other gateways' transfers have under way in this one's regions. Thread-safe.
class LocalRegionWork final : public RegionWork {
 public:
  explicit LocalRegionWork(resources::RegionAccess& access) : access_(access) {}

  absl::StatusOr<uint64_t> Checksum(const ShortName& name, const ChecksumRequest& request,
                                    const std::function<bool()>& cancelled) override;

 private:
  struct KeptScan {
    RegionScan scan;
    RegionKey key = 0;
    uint64_t fill_id = 0;
  };

  KeptScan Take(const std::string& fabric, const ChecksumRequest& request);
  void Keep(const std::string& fabric, const KeptScan& kept);

  resources::RegionAccess& access_;
  std::mutex mutex_;
  // Each fabric's scans, of which the one that has waited longest comes first.
  std::map<std::string, std::list<KeptScan>> scans_;
};

}  // namespace weft::transfers
