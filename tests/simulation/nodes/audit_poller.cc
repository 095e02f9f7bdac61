#include "dataplane/gateway/shard/shard.h"
#include "tests/simulation/nodes/audit.h"

namespace weft::simulation {

void AuditPoller(gateway::Shard& engine, const std::string& name) {
  const auto none = std::bind_front(RequireNone, "gateway " + name);
  none("copies", engine.copier().jobs_.size() + engine.copier().by_request_.size());
  none("paced pulls", engine.pull_pacer_.pulls_.size() + engine.pull_pacer_.lanes_.size());
  for (const auto& [peer, state] : engine.source_pacer_.peers_) none("turns", state.wishes.size());
  none("deliveries", engine.deliveries().deliveries_.size() + engine.deliveries().charged_.size());
  none("waiting senders", engine.waiting_senders_.lines_.size());
  none("atomics", engine.atomics().awaited_.size());
  for (const auto& [id, uplink] : engine.uplinks().all()) none("commands", uplink->commands_);
  for (const auto& [serial, peer] : engine.peers().all()) {
    if (!peer->up()) continue;
    for (const auto& [owner, bytes] : peer->backlog_->bytes_by_owner_) none("a backlog", bytes);
  }
}

}  // namespace weft::simulation
