#include "service/peering/peering.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "dataplane/base/check.h"
#include "dataplane/gateway/node.h"
#include "service/peering/dataplane_status.h"
#include "service/peering/peer_client.h"
#include "service/peering/peering_service.h"
#include "service/text/quote.h"

namespace weft {
namespace {

void Log(const PeerEvent& event) {
  const std::string peer = event.peer.gateway.ToString();
  // The cause may quote the peer, whose text is untrusted.
  const std::string cause = text::Printable(event.cause);
  const char* sealing = event.sealed ? "sealed" : "not sealed";
  switch (event.kind) {
    case PeerEvent::Kind::kWarning:
      return spdlog::warn("fabric {}: {}", event.fabric, cause);
    case PeerEvent::Kind::kUp:
      if (!cause.empty()) {
        return spdlog::warn("fabric {}: connected to gateway {} ({}) over {}, as a fallback: {}",
                            event.fabric, peer, sealing, TransportName(event.transport), cause);
      }
      return spdlog::info("fabric {}: connected to gateway {} ({}) over {}", event.fabric, peer,
                          sealing, TransportName(event.transport));
    case PeerEvent::Kind::kDown:
      return spdlog::info("fabric {}: disconnected from gateway {}: {}", event.fabric, peer, cause);
    case PeerEvent::Kind::kFailed:
      return spdlog::warn("fabric {}: gave up on gateway {}: {}", event.fabric, peer, cause);
  }
}

}  // namespace

class Peering::Impl {
 public:
  Impl(Node& dataplane, const resources::Lookup& fabrics, SharedResources& shared,
       resources::RegionAccess& access, RegionWork& region_work, const GatewayIdentity& self,
       PeerPolicy rules)
      : node(dataplane),
        lookup(fabrics),
        policy(std::move(rules)),
        client(node, lookup, shared.refusals(), self, policy),
        service(
            peering::NewPeeringService(node, lookup, shared, access, region_work, self, policy)) {
    node.OnPeerEvent(
        [&other_releases = shared.refusals().other_releases()](const PeerEvent& event) {
          Log(event);
          if (event.kind == PeerEvent::Kind::kUp) {
            other_releases.ForgetGateway(event.fabric, event.peer.gateway.ToString());
          }
        });
  }
  ~Impl() { node.OnPeerEvent(nullptr); }

  Node& node;
  const resources::Lookup& lookup;
  const PeerPolicy policy;
  PeerClient client;
  const std::shared_ptr<grpc::Service> service;
};

Peering::Peering(Node& node, const resources::Lookup& lookup, SharedResources& shared,
                 resources::RegionAccess& access, RegionWork& region_work, std::string gateway_id,
                 PeerPolicy policy) {
  policy.self = node.advertised_address();
  const GatewayIdentity self{std::move(gateway_id), policy.self};
  impl_ =
      std::make_unique<Impl>(node, lookup, shared, access, region_work, self, std::move(policy));
}

Peering::~Peering() = default;

grpc::Service* Peering::service() { return impl_->service.get(); }

void Peering::Stop() { impl_->client.Stop(); }

PeerClient& Peering::client() { return impl_->client; }

absl::StatusOr<EndpointAddress> Peering::ResolveEndpoint(const RemoteName& endpoint,
                                                         Duration timeout) {
  return impl_->client.ResolveEndpoint(endpoint, {timeout});
}

absl::StatusOr<RemoteRegion> Peering::OpenRegion(const RemoteName& region, Duration timeout) {
  return impl_->client.OpenRegion(region, {timeout});
}

absl::StatusOr<PingResult> Peering::Ping(const std::string& gateway, const std::string& fabric,
                                         Duration timeout) {
  const Instant deadline = After(Now(), timeout);
  WEFT_ASSIGN_OR_RETURN(const FabricInfo info, impl_->lookup.FindFabric(fabric));
  WEFT_ASSIGN_OR_RETURN(const GatewayIdentity peer,
                        impl_->client.Identify(gateway, fabric, {timeout}));
  const Result<PingReply> reply = impl_->node.Ping(info.id, peer.address, deadline - Now());
  if (!reply.ok()) return peering::FromDataplane(reply.status());
  return PingResult{.gateway = peer.address, .gateway_id = peer.id, .reply = *reply};
}

absl::StatusOr<PingResult> Peering::Probe(const std::string& gateway, const std::string& fabric,
                                          Duration timeout) {
  const Instant deadline = After(Now(), timeout);
  WEFT_ASSIGN_OR_RETURN(const FabricInfo info, impl_->lookup.FindFabric(fabric));
  WEFT_ASSIGN_OR_RETURN(const GatewayIdentity peer,
                        impl_->client.Identify(gateway, fabric, {timeout}));
  PingResult result{.gateway = peer.address, .gateway_id = peer.id};
  const bool is_self = peer.address == impl_->node.advertised_address();
  if (!is_self) {
    WEFT_ASSIGN_OR_RETURN(result.paths,
                          impl_->client.Probe(peer.address, fabric, {deadline - Now()}));
  }
  const auto works = [](const PathProbe& path) {
    return path.inbound.small && path.outbound.small;
  };
  if (is_self || std::ranges::any_of(result.paths, works)) {
    const Result<PingReply> reply = impl_->node.Ping(info.id, peer.address, deadline - Now());
    if (reply.ok()) result.reply = *reply;
  }
  return result;
}

}  // namespace weft
