#include <algorithm>

#include "dataplane/library/channel/remote_channel.h"
#include "dataplane/library/endpoint/endpoint_core.h"
#include "dataplane/library/mover/gateway_mover.h"
#include "tests/simulation/nodes/audit.h"

namespace weft::simulation {

void AuditEndpoint(EndpointCore& endpoint) {
  const auto none = std::bind_front(RequireNone, endpoint.settings().name);
  EndpointParts& parts = endpoint.parts_;
  const Operations& operations = parts.operations;
  const Outbox& outbox = parts.uplink_writer.outbox();
  none("operations", operations.pool_.in_use());
  none("places in its queues", operations.unfinished_sends() + operations.unfinished_receives());
  none("hazards", parts.ordering.hazards());
  none("unexpected messages", parts.unexpected.count_);
  none("unexpected bytes", parts.unexpected.bytes_);
  none("staged bytes", parts.copies.staging().bytes_in_use());
  none("slots for loans", parts.copies.loans().numbers_.in_use());
  none("blocks of its outbox", outbox.links_.size() - outbox.free_blocks_.size());
  none("slots of its outbox", outbox.slots_ - outbox.free_slots_.size());
  none("extra credit", parts.credits.extra.given_ + parts.credits.extra.holders_);
  size_t shares = 0;
  for (const auto& [gateway, route] : parts.routes.routes_) {
    for (const auto& [id, channel] : route.channels) shares += channel->credit_.share_ != 0 ? 1 : 0;
  }
  none("credit of no channel", parts.credits.shares.holders_ - shares);
  none("shares that others need", shares - std::min<size_t>(shares, 2));
  // Those of lost peers stay until the next notice comes.
  none("early notices", std::ranges::count_if(parts.early_notices.heard_, [&](const auto& heard) {
         const PeerState* peer = parts.peers.Find(heard.peer);
         return peer != nullptr && peer->lost.ok();
       }));
  none("copies", parts.copies.copies_.in_use() + parts.copies.commands_.in_use());
  none("atomics", parts.atomics.atomics_.in_use() + parts.atomics.in_flight_);
  for (const auto& [route, copies] : parts.copies.by_route_) {
    none("a route's commands or staging", copies.commands + copies.staging.held());
  }
  for (const std::unique_ptr<PeerState>& peer : parts.peers.all()) {
    if (const auto* channel = dynamic_cast<const RemoteChannel*>(peer->channel.get())) {
      const auto& mover = dynamic_cast<const GatewayMover&>(*peer->mover);
      none("unacknowledged bytes", channel->kept_bytes_ + channel->in_flight_bytes_);
      none("loans", mover.lent_.size() + mover.staging_.held());
    }
    if (!peer->lost.ok()) continue;
    none("request weight", peer->request_account.weight_sent + peer->request_account.weight_held);
    none("pressure on a peer", static_cast<uint64_t>(peer->channel->pressure()));
  }
}

}  // namespace weft::simulation
