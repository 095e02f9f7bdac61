// Makes the handshakes that the node asks for. All are under way at once, each as a job.
#pragma once

#include <stop_token>

#include "dataplane/base/job_group.h"
#include "dataplane/gateway/peer/transport_offer.h"
#include "service/calls/completions.h"
#include "service/peering/peer_client.h"
#include "service/resources/catalog/lookup.h"
#include "weft/v1/peering.pb.h"

namespace weft::peering {

class Dialler {
 public:
  Dialler(Node& node, const resources::Lookup& lookup, Refusals& refusals, GatewayIdentity self,
          const PeerPolicy& policy, calls::Completions& completions);
  ~Dialler();

  void Stop();

 private:
  // An error means that the node has yet to be told how the dial ended.
  absl::Status Dial(FabricId fabric, const RouteAddress& peer);
  absl::Status Finish(FabricId fabric, const RouteAddress& peer, const HandshakeOffer& offer,
                      TransportOffers& transports, const v1::HandshakeResponse& response);
  void Fail(FabricId fabric, const RouteAddress& peer, const absl::Status& cause);

  Node& node_;
  const resources::Lookup& lookup_;
  Refusals& refusals_;
  const GatewayIdentity self_;
  const PeerPolicy& policy_;
  calls::Completions& completions_;
  std::stop_source stopping_;
  JobGroup dials_;  // There is at most one job for each of the node's routes.
};

}  // namespace weft::peering
