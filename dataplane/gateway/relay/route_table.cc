#include "dataplane/gateway/relay/route_table.h"

namespace weft::gateway {

Flow* Route::FindFlow(EndpointId other) {
  const auto found = flows_.find(other);
  return found == flows_.end() ? nullptr : &found->second;
}

bool Route::EraseFlow(EndpointId other) {
  last_flow_ = nullptr;
  return flows_.erase(other) != 0;
}

Flow* Route::SwitchFlow(EndpointId other) {
  last_other_ = other;
  last_flow_ = flows_.size() < kMaxFlows ? &flows_[other] : FindFlow(other);
  return last_flow_;
}

Route* RouteTable::SwitchTo(RouteId id) {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : last_ = found->second;
}

Route* RouteTable::SwitchTo(const PeerGateway& peer) {
  const auto found = by_peer_.find(&peer);
  return found == by_peer_.end() ? nullptr : last_ = &found->second;
}

Route* RouteTable::Add(PeerGateway& peer) {
  return by_peer_.size() < kMaxRoutes ? &by_peer_.try_emplace(&peer, peer).first->second : nullptr;
}

void RouteTable::SetId(Route& route, RouteId id) {
  by_id_.erase(route.id);
  route.id = id;
  if (id != 0) by_id_[id] = &route;
}

void RouteTable::Erase(Route& route) {
  last_ = nullptr;
  by_id_.erase(route.id);
  by_peer_.erase(&route.peer);
}

}  // namespace weft::gateway
