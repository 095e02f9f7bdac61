#include "dataplane/gateway/shard/shard.h"
#include "tests/simulation/nodes/audit.h"

namespace weft::simulation {

void AuditPoller(gateway::Shard& shard, const std::string& name) {
  const auto none = std::bind_front(RequireNone, "gateway " + name);
  const gateway::Bulk& bulk = shard.bulk();
  none("copies", bulk.copy_table.copies_.size() + bulk.copy_table.by_request_.size());
  none("lists", (bulk.lists.all_released() ? 0 : 1) + bulk.by_sends.awaiting_list_.size());
  // Standing leases stay for a while, but nothing may wait for them or read by them.
  for (const auto& [key, lease] : bulk.leases.leases_) {
    none("a lease", !lease.standing || lease.recalled || !lease.until_ended.empty());
  }
  none("recalls", bulk.leases.deadlines_.size());
  none("pulls by read", bulk.by_read.pulls_.size() + bulk.by_read.pieces_.in_use());
  for (const auto& [peer, window] : bulk.by_read.windows_) {
    none("part of a window for reads", window.pieces + window.bytes + window.waiting.size());
    none("wishes for leases", window.leases.unanswered_ + window.lacking_room.size());
    for (const auto& [number, lease] : window.leases.by_number_) {
      none("a peer's lease", lease->terms.standing == 0 || lease->closed || lease->reads != 0);
    }
  }
  none("paced pulls", bulk.pull_pacer.pulls_.size() + bulk.pull_pacer.windows_.size());
  none("turns", bulk.sources.pacer_.waiting_requests());
  none("deliveries", shard.deliveries().deliveries_.size() + shard.deliveries().charged_.size());
  none("waiting senders", shard.waiting_senders_.lines_.size());
  none("atomics", bulk.outgoing_atomics.awaited_.size());
  for (const auto& [id, uplink] : shard.uplinks().all()) {
    none("commands", uplink->commands_);
    none("records in lines", uplink->bytes_in_lines);
    none("held records", uplink->held_bytes_ + uplink->share()->parent->node_budget->held_bytes);
  }
  for (const auto& [serial, peer] : shard.peers().all()) {
    if (!peer->up()) continue;
    for (const auto& [owner, bytes] : peer->backlog_->bytes_by_owner_) none("a backlog", bytes);
  }
}

// An idle pin lingers, and only the table holds it meanwhile.
void AuditPins(const gateway::PinTable& pins, const std::string& name) {
  for (const auto& [key, pin] : pins.live_) {
    RequireNone("gateway " + name, "users of a pin", pin.use_count() - 1 + pin->until_gone_.size());
  }
}

bool HasLastingPin(const gateway::PinTable& pins, const void* address) {
  return std::ranges::any_of(pins.live_, [address](const auto& entry) {
    const gateway::Pin& pin = *entry.second;
    return !pin.terms.brief && pin.state() == gateway::Pin::State::kReady &&
           pin.terms.memory.data() == address;
  });
}

}  // namespace weft::simulation
