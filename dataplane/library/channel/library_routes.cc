#include "dataplane/library/channel/library_routes.h"

#include <utility>

#include "dataplane/base/text.h"
#include "dataplane/formats/ring_pages.h"

namespace weft {

Status TooManyRoutes() {
  return {ErrorCode::kResourceExhausted,
          Concat("an endpoint talks to ", kMaxRoutes, " shards of gateways at most")};
}

LibraryRoute* LibraryRoutes::FindOrAdd(const IpPort& gateway, ShardNumber shard) {
  const std::pair key(gateway, shard);
  if (const auto known = routes_.find(key); known != routes_.end()) return &known->second;
  if (routes_.size() >= kMaxRoutes) return nullptr;
  if (routes_.empty()) RingPages(layout_).AllocateRest(fd_);
  LibraryRoute& route = routes_[key];
  route.gateway = gateway;
  route.shard = shard;
  return &route;
}

LibraryRoute* LibraryRoutes::ToRegionsOf(const IpPort& gateway, ShardNumber preferred) {
  if (last_for_regions_ != nullptr && last_for_regions_->gateway == gateway) {
    return last_for_regions_;
  }
  for (auto at = routes_.lower_bound({gateway, 0});
       at != routes_.end() && at->first.first == gateway; ++at) {
    if (at->second.for_regions) return last_for_regions_ = &at->second;
  }
  last_for_regions_ = FindOrAdd(gateway, preferred);
  if (last_for_regions_ != nullptr) last_for_regions_->for_regions = true;
  return last_for_regions_;
}

LibraryRoute* LibraryRoutes::FindUp(RouteId id) const {
  const auto found = up_.find(id);
  return found != up_.end() ? found->second : nullptr;
}

RemoteChannel* LibraryRoutes::SearchChannel(RouteId route, EndpointId peer) {
  const LibraryRoute* up = FindUp(route);
  if (up == nullptr) return nullptr;
  const auto found = up->channels.find(peer);
  if (found == up->channels.end()) return nullptr;
  last_ = {found->second, route, peer};
  return found->second;
}

void LibraryRoutes::RemoveChannel(LibraryRoute& route, EndpointId peer) {
  route.channels.erase(peer);
  last_ = {};
}

void LibraryRoutes::Open(LibraryRoute& route) {
  if (route.id != 0 || std::exchange(route.requested, true)) return;
  if (connected_) to_request_.Include(route);
}

size_t LibraryRoutes::WriteRequests(RingWriter& ring) {
  size_t written = 0;
  for (; !to_request_.empty(); to_request_.PopFront(), ++written) {
    const LibraryRoute& route = *to_request_.first();
    if (!ring.Write(UplinkKind::kOpenRoute, RouteRequest{route.gateway, route.shard})) break;
  }
  return written;
}

void LibraryRoutes::ForgetId(LibraryRoute& route) {
  up_.erase(std::exchange(route.id, 0));
  last_ = {};
}

void LibraryRoutes::SetDown(LibraryRoute& route) {
  ForgetId(route);
  route.requested = true;
}

void LibraryRoutes::SetUp(LibraryRoute& route, RouteId id, Transport transport) {
  SetDown(route);
  route.id = id;
  route.transport = transport;
  up_[id] = &route;
}

void LibraryRoutes::SetRoundTrip(const RoundTripNotice& notice) const {
  if (LibraryRoute* route = FindUp(notice.route)) {
    route->round_trip = std::chrono::microseconds(notice.microseconds);
  }
}

void LibraryRoutes::SetFailed(LibraryRoute& route) {
  ForgetId(route);
  route.requested = false;
  route.failed_at = RoughlyNow();
  to_request_.Exclude(route);
}

void LibraryRoutes::OnGatewayChanged(bool connected) {
  connected_ = connected;
  for (auto& [key, route] : routes_) {
    ForgetId(route);
    to_request_.Exclude(route);
    if (connected && route.requested) to_request_.PushBack(route);
  }
}

}  // namespace weft
