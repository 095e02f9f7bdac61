// One end of a transfer: a region that is managed here, or through another gateway.
#pragma once

#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "service/peering/peer_client.h"
#include "service/resources/catalog/lookup.h"
#include "service/resources/regions/region_access.h"

namespace weft::transfers {

class TransferEnd {
 public:
  static std::unique_ptr<TransferEnd> Local(const resources::Lookup& lookup,
                                            resources::RegionAccess& access,
                                            const RemoteName& region);
  static std::unique_ptr<TransferEnd> Remote(PeerClient& client, const RemoteName& region);
  virtual ~TransferEnd() = default;

  // Returns the advertised address of the gateway that holds the region.
  virtual absl::StatusOr<IpPort> Locate() = 0;
  virtual absl::StatusOr<RemoteRegion> Open() = 0;
  virtual absl::StatusOr<FillPermit> BeginFill(const FillRequest& request) = 0;
  virtual absl::Status EndFill(uint64_t fill_id, FillOutcome outcome) = 0;
  // One call runs at a time.
  virtual absl::StatusOr<uint64_t> Checksum(const ChecksumRequest& request,
                                            const std::stop_token& cancel) = 0;
};

}  // namespace weft::transfers
