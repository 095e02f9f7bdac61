// Calls other gateways' PeeringService, without showing gRPC to its users.
#pragma once

#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "service/peering/peering.h"
#include "service/peering/region_work.h"
#include "service/resources/catalog/lookup.h"
#include "service/resources/model/resource_types.h"
#include "service/resources/sharing/refusals.h"

namespace weft {

struct GatewayIdentity {
  std::string id;
  IpPort address;  // This is the advertised address.
};

struct CallLimits {
  Duration timeout{};
  std::stop_token cancel;
};

// Thread-safe. Errors are those of Peering, and CANCELLED.
class PeerClient {
 public:
  // The client also dials the gateways that the node asks for, each independently of the others.
  PeerClient(Node& node, const resources::Lookup& lookup, Refusals& refusals, GatewayIdentity self,
             const PeerPolicy& policy);
  ~PeerClient();

  // Stops dialling, and fails the calls in progress and all later ones.
  void Stop();

  absl::StatusOr<GatewayIdentity> Identify(const std::string& gateway, const std::string& fabric,
                                           const CallLimits& limits);
  // `peer` is the other gateway's advertised address.
  absl::StatusOr<std::vector<PathProbe>> Probe(const IpPort& peer, const std::string& fabric,
                                               const CallLimits& limits);
  absl::StatusOr<EndpointAddress> ResolveEndpoint(const RemoteName& endpoint,
                                                  const CallLimits& limits);
  absl::StatusOr<RemoteRegion> OpenRegion(const RemoteName& region, const CallLimits& limits);
  // These begin and end the filling of a region on the other gateway.
  absl::StatusOr<FillPermit> BeginFill(const RemoteName& region, const FillRequest& fill,
                                       const CallLimits& limits);
  absl::Status EndFill(const RemoteName& region, uint64_t fill_id, FillOutcome outcome,
                       const CallLimits& limits);
  // Asks the other gateway for the work that region_work.h describes.
  absl::StatusOr<uint64_t> Checksum(const RemoteName& region, const ChecksumRequest& wanted,
                                    const CallLimits& limits);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace weft
