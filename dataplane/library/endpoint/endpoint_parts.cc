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
    LibraryRoute* route = routes.FindOrAdd(peer.address.gateway);
    if (route == nullptr) return TooManyRoutes();
    peer.channel = std::make_unique<RemoteChannel>(peer, id, *route, routes, uplink_writer, credits,
                                                   RemoteChannel::Self{settings.name, statistics});
    peer.mover = std::make_unique<GatewayMover>(id, *route, copies, regions);
    return {};
  }

  auto channel =
      std::make_unique<LocalChannel>(peer, [this, id] { resources.ask_for_introduction(id); });
  peer.mover = std::make_unique<LocalMover>(*channel, sleep);
  if (id == settings.address.endpoint) {
    // An endpoint needs no introduction to itself.
    WEFT_ASSIGN_OR_RETURN(Mapping memory, Mapping::MapSparse(-1, PairLayout::kFileBytes));
    channel->Pair({.memory = std::move(memory)});
    paired.Add(*channel);
    peer.name = settings.name;
  }
  peer.local = channel.get();
  peer.channel = std::move(channel);
  return {};
}

}  // namespace weft
