#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "service/resources/catalog/dataplane.h"
#include "service/resources/catalog/entry.h"
#include "service/resources/catalog/profiles.h"
#include "service/resources/sharing/shared_resources.h"

namespace weft::resources {

// Tells the dataplane, the shares and the profiles of the entries that are in service, and knows
// the regions among those by their keys.
class ServedResources {
 public:
  using Withdrawal = Dataplane::Withdrawal;

  ServedResources(const ResourceOptions& options, std::unique_ptr<Dataplane> dataplane,
                  std::shared_ptr<SharedResources> shared)
      : dev_(options.dev),
        lockable_bytes_(options.lockable_bytes),
        dataplane_(std::move(dataplane)),
        shared_(std::move(shared)) {}

  Dataplane& dataplane() { return *dataplane_; }
  const IpPort& address() const { return dataplane_->advertised_address(); }
  FabricInfo DescribeFabric(const Entry& fabric) const;
  ProfileReport ReportProfile(FabricId fabric) { return profiles_.Report(fabric); }
  // The region that has this as either of its keys, or null.
  EntryPtr FindRegion(RegionKey key) const;
  // RESOURCE_EXHAUSTED if the devices of the entry's fabric could never register that many bytes.
  absl::Status CheckLockable(const Entry& entry, uint64_t bytes) const;

  // Serves a fabric, a domain, or a region that has memory or is reserved. Safe to repeat.
  absl::Status Serve(const EntryPtr& entry);
  // Passes on the new state and generation of a region that is served with its memory.
  Withdrawal UpdateRegion(const Entry& region);
  // Ends a fabric's connections, or takes a region's keys out of service, until the next Serve.
  Withdrawal Withdraw(Entry& entry);
  // Drops the shares and the profile of an entry that is gone for good.
  void Forget(const Entry& entry);

  ShardNumber ChooseShard(const Entry& endpoint, const UplinkFiles& uplink);
  absl::Status AddEndpoint(const Entry& endpoint, const Opening& opening, UplinkFiles& uplink);
  Withdrawal RemoveEndpoint(FabricId fabric, EndpointId id);

 private:
  void ServeFabric(Entry& entry);

  const bool dev_;
  const uint64_t lockable_bytes_;
  const std::unique_ptr<Dataplane> dataplane_;
  const std::shared_ptr<SharedResources> shared_;
  Profiles profiles_;
  std::map<RegionKey, EntryPtr> regions_by_key_;
};

}  // namespace weft::resources
