#pragma once

#include <memory>

#include "service/peering/peer_client.h"
#include "service/resources/catalog/lookup.h"
#include "service/resources/regions/region_access.h"
#include "service/resources/sharing/shared_resources.h"

namespace weft::peering {

// Makes the server's side of weft.v1.PeeringService. A shared_ptr lets its owner destroy it without
// including gRPC's headers.
std::shared_ptr<grpc::Service> NewPeeringService(Node& node, const resources::Lookup& lookup,
                                                 SharedResources& shared,
                                                 resources::RegionAccess& access,
                                                 RegionWork& region_work,
                                                 const GatewayIdentity& self,
                                                 const PeerPolicy& policy);

}  // namespace weft::peering
