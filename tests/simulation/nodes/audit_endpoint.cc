#include "dataplane/library/core/engine.h"
#include "tests/simulation/nodes/audit.h"

namespace weft::simulation {

void AuditEndpoint(weft::Engine& engine) {
  const auto none = std::bind_front(RequireNone, engine.config().name);
  Uplink& uplink = engine.uplink_;
  none("operations", engine.ops_.in_use());
  none("places in its queues", engine.unfinished_sends_ + engine.unfinished_receives_);
  none("hazards", engine.hazards_);
  none("unexpected messages", engine.unexpected_messages_);
  none("unexpected bytes", engine.unexpected_bytes_);
  none("staging slots", uplink.staging().numbers_.in_use());
  none("offers", uplink.offers().numbers_.in_use());
  none("blocks of its outbox", uplink.outbox().links_.size() - uplink.outbox().free_blocks_.size());
  none("slots of its outbox", uplink.outbox().slots_ - uplink.outbox().free_slots_.size());
  none("credit", uplink.credits().credit_ + uplink.credits().holders_);
  none("copies", uplink.copier().tasks_.in_use() + uplink.copier().commands_.in_use());
  none("atomics", uplink.atomics().tasks_.in_use() + uplink.atomics().in_flight_);
  for (const auto& [gateway, route] : uplink.routes_) {
    none("a route's commands or slots", route.commands + route.staging_slots);
    for (const auto& [id, channel] : route.channels) {
      none("unacknowledged bytes", channel->kept_bytes_ + channel->in_flight_bytes_);
      none("loans", channel->lent_.size() + channel->slots_lent_);
    }
  }
  for (const std::unique_ptr<PeerState>& peer : engine.peers_) {
    if (!peer->lost.ok()) continue;
    none("request weight", peer->weight_sent + peer->weight_held);
    none("pressure on a peer", static_cast<uint64_t>(peer->channel->pressure()));
  }
}

}  // namespace weft::simulation
