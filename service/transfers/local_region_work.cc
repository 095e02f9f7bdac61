#include "service/transfers/local_region_work.h"

#include <algorithm>

namespace weft::transfers {
namespace {

// Nobody says when a transfer has failed, so old scans make way for new ones. Each takes 1.4 KiB.
constexpr size_t kMaxScansOfFabric = 1024;

}  // namespace

absl::StatusOr<uint64_t> LocalRegionWork::Checksum(const ShortName& name,
                                                   const ChecksumRequest& request,
                                                   const std::function<bool()>& cancelled) {
  KeptScan kept = Take(name.fabric, request);
  absl::StatusOr<uint64_t> checksum = kept.scan.Checksum(access_, name, request, cancelled);
  if (checksum.ok() && request.purpose != ChecksumRequest::Purpose::kVerify) {
    Keep(name.fabric, kept);
  }
  return checksum;
}

// A call that is repeated while the first still runs finds nothing here, and starts a new scan.
LocalRegionWork::KeptScan LocalRegionWork::Take(const std::string& fabric,
                                                const ChecksumRequest& request) {
  KeptScan taken{.key = request.key, .fill_id = request.fill_id};
  const std::lock_guard lock(mutex_);
  std::list<KeptScan>& scans = scans_[fabric];
  const auto found = std::ranges::find_if(scans, [&](const KeptScan& kept) {
    return kept.key == request.key && kept.fill_id == request.fill_id;
  });
  if (found != scans.end()) {
    taken = *found;
    scans.erase(found);
  }
  if (scans.empty()) scans_.erase(fabric);
  return taken;
}

void LocalRegionWork::Keep(const std::string& fabric, const KeptScan& kept) {
  const std::lock_guard lock(mutex_);
  std::list<KeptScan>& scans = scans_[fabric];
  scans.push_back(kept);
  if (scans.size() > kMaxScansOfFabric) scans.pop_front();
}

}  // namespace weft::transfers
