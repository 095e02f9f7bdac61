#pragma once

#include <cstdint>
#include <map>
#include <unordered_map>
#include <utility>

#include "dataplane/base/clock.h"
#include "dataplane/base/ip_port.h"
#include "dataplane/base/list.h"
#include "dataplane/formats/uplink_layout.h"
#include "dataplane/formats/uplink_records.h"
#include "dataplane/ring/ring.h"

namespace weft {

class RemoteChannel;

// An endpoint's use of one shard of a gateway, across any number of connections to it.
struct LibraryRoute {
  IpPort gateway;
  ShardNumber shard = 0;
  bool for_regions = false;  // It carries all that goes to the regions of its gateway.
  RouteId id = 0;            // 0 while it is down.
  Transport transport = Transport::kNone;
  Duration round_trip{};   // The shortest that the gateway has seen, or 0.
  bool requested = false;  // Our gateway is dialling, or is about to be asked to.
  Instant failed_at;
  std::unordered_map<EndpointId, RemoteChannel*> channels;
  ListLinks<LibraryRoute> request_links;
};

Status TooManyRoutes();

// The routes of one endpoint, and the requests for them that it has yet to make of its gateway.
class LibraryRoutes {
 public:
  // `fd` is the uplink's file.
  LibraryRoutes(UplinkLayout layout, int fd) : layout_(layout), fd_(fd) {}

  // Null once there are kMaxRoutes. A route lasts as long as the table.
  LibraryRoute* FindOrAdd(const IpPort& gateway, ShardNumber shard);
  // Any shard serves a region, but one route keeps the accesses in order. So only the first
  // call for a gateway heeds `preferred`.
  LibraryRoute* ToRegionsOf(const IpPort& gateway, ShardNumber preferred);
  // Null unless the route with this id is up.
  LibraryRoute* FindUp(RouteId id) const;
  auto& all() { return routes_; }

  // Null if the route is not up, or has no channel to that endpoint.
  RemoteChannel* FindChannel(RouteId route, EndpointId peer) {
    const bool again = last_.channel != nullptr && last_.route == route && last_.peer == peer;
    return again ? last_.channel : SearchChannel(route, peer);
  }
  void RemoveChannel(LibraryRoute& route, EndpointId peer);

  // Asks for the route unless it is up or on its way.
  void Open(LibraryRoute& route);
  bool has_requests() const { return !to_request_.empty(); }
  // Writes the requests that the ring has room for, and returns their number.
  size_t WriteRequests(RingWriter& ring);

  // The gateway is redialling.
  void SetDown(LibraryRoute& route);
  void SetUp(LibraryRoute& route, RouteId id, Transport transport);
  void SetRoundTrip(const RoundTripNotice& notice) const;
  // The gateway has given up, and does not dial again until it is asked to.
  void SetFailed(LibraryRoute& route);
  // All routes ended with the last gateway. `connected` says that a new one is there.
  void OnGatewayChanged(bool connected);
  bool connected() const { return connected_; }

 private:
  struct Found {
    RemoteChannel* channel = nullptr;
    RouteId route = 0;
    EndpointId peer = 0;
  };

  RemoteChannel* SearchChannel(RouteId route, EndpointId peer);
  void ForgetId(LibraryRoute& route);

  List<LibraryRoute, &LibraryRoute::request_links> to_request_;
  Found last_;  // Records come in runs from one peer.
  LibraryRoute* last_for_regions_ = nullptr;
  const UplinkLayout layout_;
  const int fd_;
  std::map<std::pair<IpPort, ShardNumber>, LibraryRoute> routes_;
  std::unordered_map<RouteId, LibraryRoute*> up_;
  bool connected_ = false;
};

}  // namespace weft
