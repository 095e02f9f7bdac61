#pragma once

#include <memory>

#include "service/peering/peer_client.h"

namespace weft::peering {

// The server's side of weft.v1.PeeringService. A shared_ptr, as its user sees no gRPC header.
std::shared_ptr<grpc::Service> NewPeeringService(Node& node, ResourceManager& resources,
                                                 RegionWork& region_work,
                                                 const GatewayIdentity& self,
                                                 const PeerPolicy& policy);

}  // namespace weft::peering
