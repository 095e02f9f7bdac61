#include "dataplane/library/endpoint/endpoint_parts.h"

#include <memory>
#include <utility>

#include "dataplane/base/check.h"
#include "dataplane/library/channel/remote_channel.h"
#include "dataplane/library/mover/gateway_mover.h"
#include "dataplane/library/mover/local_mover.h"

namespace weft {

EndpointParts::EndpointParts(EndpointSettings given_settings, EndpointResources given_resources)
    : settings(std::move(given_settings)), resources(std::move(given_resources)) {}

Status EndpointParts::Connect(PeerState& peer, bool direct) {
  const EndpointId id = peer.address.endpoint;
  if (!direct) {
    LibraryRoute* route = routes.FindOrAdd(peer.address.gateway, ShardOf(peer.address.endpoint));
    if (route == nullptr) return TooManyRoutes();
    peer.channel = std::make_unique<RemoteChannel>(peer, id, *route, routes, uplink_writer, credits,
                                                   RemoteChannel::Self{settings.name, statistics});
    peer.mover = std::make_unique<GatewayMover>(id, *route, copies, regions);
    return {};
  }

  auto channel = std::make_unique<LocalChannel>(peer, resources.trimmer,
                                                [this, id] { resources.ask_for_introduction(id); });
  if (id == settings.address.endpoint) {
    // An endpoint needs no introduction to itself.
    Pairing pairing;
    WEFT_ASSIGN_OR_RETURN(pairing.memory, Mapping::MapSparse(-1, PairLayout::kFileBytes));
    pairing.Join();
    channel->Pair(std::move(pairing));
    paired.Add(*channel);
    peer.name = settings.name;
  }
  peer.mover =
      std::make_unique<LocalMover>(*channel, bounce_buffer, peer_regions, resources.trimmer);
  peer.local = channel.get();
  peer.channel = std::move(channel);
  return {};
}

}  // namespace weft
