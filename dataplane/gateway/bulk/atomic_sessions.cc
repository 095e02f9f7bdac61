#include "dataplane/gateway/bulk/atomic_sessions.h"

#include <algorithm>
#include <utility>

#include "dataplane/base/check.h"
#include "dataplane/gateway/node/saved_state.h"

namespace weft::gateway {
namespace {

// After this header, each session is saved as a SavedSession and its outcomes, each of which is a
// SavedOutcome and its values.
constexpr SavedStateHeader kSavedSessionsHeader{.magic = 0x53414657 /* "WFAS" */, .version = 1};

struct SavedSession {
  FabricId fabric = 0;
  IpPort gateway;
  EndpointId endpoint = 0;
  uint64_t id = 0;
  uint64_t settled = 0;
  uint32_t outcomes = 0;
  uint32_t shard = 0;
};

struct SavedOutcome {
  ErrorCode error = ErrorCode::kOk;
  uint8_t reserved = 0;
  uint16_t size = 0;
};

}  // namespace

AtomicSessions::SenderSession& AtomicSessions::Use(FabricId fabric_id, const Sender& sender) {
  Fabric& fabric = fabrics_[fabric_id];
  const auto [entry, is_new] = fabric.by_sender.try_emplace(sender);
  if (is_new) {
    entry->second = fabric.sessions.insert(fabric.sessions.end(), {sender, random_.Next()});
    Trim(fabric);
  } else {
    fabric.sessions.splice(fabric.sessions.end(), fabric.sessions, entry->second);
  }
  return fabric.sessions.back();
}

void AtomicSessions::Settle(FabricId fabric, SenderSession& session, uint64_t settled) {
  size_t& value_bytes = fabrics_.at(fabric).value_bytes;
  for (; session.settled < settled && !session.outcomes.empty(); ++session.settled) {
    value_bytes -= session.outcomes.front().values.size();
    session.outcomes.pop_front();
  }
  session.settled = std::max(session.settled, settled);
}

const AtomicSessions::Outcome& AtomicSessions::Record(FabricId fabric_id, SenderSession& session,
                                                      Outcome outcome) {
  Fabric& fabric = fabrics_.at(fabric_id);
  fabric.value_bytes += outcome.values.size();
  Trim(fabric);
  return session.outcomes.emplace_back(std::move(outcome));
}

void AtomicSessions::Trim(Fabric& fabric) const {
  while (fabric.sessions.size() > 1 &&
         (fabric.sessions.size() > limits_.sessions || fabric.value_bytes > limits_.value_bytes)) {
    Erase(fabric, fabric.sessions.begin());
  }
}

void AtomicSessions::Erase(Fabric& fabric, std::list<SenderSession>::iterator session) {
  for (const Outcome& outcome : session->outcomes) fabric.value_bytes -= outcome.values.size();
  fabric.by_sender.erase(session->sender);
  fabric.sessions.erase(session);
}

void AtomicSessions::Forget(FabricId fabric_id, const IpPort& gateway, EndpointId endpoint) {
  const auto fabric = fabrics_.find(fabric_id);
  if (fabric == fabrics_.end()) return;
  auto& by_sender = fabric->second.by_sender;
  const auto end = by_sender.lower_bound({gateway, endpoint, kShardNumbers});
  for (auto at = by_sender.lower_bound({gateway, endpoint, 0}); at != end;) {
    Erase(fabric->second, (at++)->second);
  }
}

std::vector<EndpointId> AtomicSessions::EndpointsOf(FabricId fabric,
                                                    const RouteAddress& route) const {
  std::vector<EndpointId> endpoints;
  const auto found = fabrics_.find(fabric);
  if (found == fabrics_.end()) return endpoints;
  const auto& by_sender = found->second.by_sender;
  for (auto at = by_sender.lower_bound({route.gateway, 0});
       at != by_sender.end() && at->first.gateway == route.gateway; ++at) {
    const Sender& sender = at->first;
    if (sender.shard == route.here && ShardOf(sender.endpoint) == route.there) {
      endpoints.push_back(sender.endpoint);
    }
  }
  return endpoints;
}

size_t AtomicSessions::size() const {
  size_t count = 0;
  for (const auto& [id, fabric] : fabrics_) count += fabric.sessions.size();
  return count;
}

std::string AtomicSessions::Save() const {
  if (size() == 0) return {};
  std::string out;
  for (const auto& [id, fabric] : fabrics_) {
    for (const SenderSession& session : fabric.sessions) {
      const auto& [gateway, endpoint, shard] = session.sender;
      AppendBytes(out,
                  AsBytes(SavedSession{id, gateway, endpoint, session.id, session.settled,
                                       static_cast<uint32_t>(session.outcomes.size()), shard}));
      for (const auto& [error, values] : session.outcomes) {
        AppendBytes(out, AsBytes(SavedOutcome{.error = error,
                                              .size = static_cast<uint16_t>(values.size())}));
        out += values;
      }
    }
  }
  return kSavedSessionsHeader.Frame(std::move(out));
}

Status AtomicSessions::Restore(std::string_view saved,
                               const std::function<bool(FabricId, const Sender&)>& keep) {
  WEFT_ASSIGN_OR_RETURN(ConstBytes bytes, kSavedSessionsHeader.Open(saved));
  AtomicSessions restored(limits_);
  while (!bytes.empty()) {
    if (!restored.RestoreOne(bytes, keep)) return SavedStateIsDamaged();
  }
  fabrics_ = std::move(restored.fabrics_);
  return {};
}

bool AtomicSessions::RestoreOne(ConstBytes& bytes,
                                const std::function<bool(FabricId, const Sender&)>& keep) {
  SavedSession saved;
  if (!Take(bytes, saved) || saved.id == 0 || saved.outcomes > kAtomicWindow + 1) return false;
  const Sender sender{saved.gateway, saved.endpoint, ShardOf(saved.shard)};
  SenderSession& session = Use(saved.fabric, sender);
  session.id = saved.id;
  session.settled = saved.settled;
  for (uint64_t i = 0; i < saved.outcomes; ++i) {
    SavedOutcome outcome;
    if (!Take(bytes, outcome) || outcome.size > std::min(bytes.size(), kMaxAtomicBytes)) {
      return false;
    }
    Record(saved.fabric, session,
           {outcome.error, std::string(reinterpret_cast<const char*>(bytes.data()), outcome.size)});
    bytes = bytes.subspan(outcome.size);
  }
  if (!keep(saved.fabric, sender)) {
    Fabric& fabric = fabrics_.at(saved.fabric);
    Erase(fabric, fabric.by_sender.at(sender));
  }
  return true;
}

}  // namespace weft::gateway
