#include "dataplane/gateway/shard/shard.h"
#include "tests/simulation/nodes/audit.h"

namespace weft::simulation {

void AuditPoller(gateway::Shard& engine, const std::string& name) {
  const auto none = std::bind_front(RequireNone, "gateway " + name);
  const gateway::Bulk& bulk = engine.bulk();
  none("copies", bulk.copy_table.copies_.size() + bulk.copy_table.by_request_.size());
  none("reads of grants", bulk.by_sends.confirming_.size());
  none("paced pulls", bulk.pull_pacer.pulls_.size() + bulk.pull_pacer.windows_.size());
  none("turns", bulk.sources.pacer_.waiting_requests());
  none("deliveries", engine.deliveries().deliveries_.size() + engine.deliveries().charged_.size());
  none("waiting senders", engine.waiting_senders_.lines_.size());
  none("atomics", bulk.outgoing_atomics.awaited_.size());
  for (const auto& [id, uplink] : engine.uplinks().all()) none("commands", uplink->commands_);
  for (const auto& [serial, peer] : engine.peers().all()) {
    if (!peer->up()) continue;
    for (const auto& [owner, bytes] : peer->backlog_->bytes_by_owner_) none("a backlog", bytes);
  }
}

}  // namespace weft::simulation
