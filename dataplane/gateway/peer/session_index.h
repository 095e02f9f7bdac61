// Finds the peer that a packet is for, by the id of its session.
#pragma once

#include <cstddef>

#include "absl/container/flat_hash_map.h"
#include "dataplane/base/random.h"
#include "dataplane/formats/uplink_records.h"
#include "dataplane/gateway/peer/session.h"

namespace weft::gateway {

class RemoteGateway;

class SessionIndex {
 public:
  RemoteGateway* Find(const PacketRun& run) {
    // A reset can only echo the id that our own packet carried, which is the peer's.
    if (run.is_reset) return FindIn(by_remote_id_, run.connection_id);
    if (last_found_ == nullptr || last_id_ != run.connection_id) [[unlikely]] {
      last_id_ = run.connection_id;
      last_found_ = FindIn(by_local_id_, last_id_);
    }
    return last_found_;
  }
  bool has_udp_connections() const { return udp_connections_ != 0; }

  void Add(const Session& session, RemoteGateway& peer) {
    by_local_id_[session.local().id] = &peer;
  }
  void OnConnected(const Session& session, RemoteGateway& peer) {
    by_remote_id_[session.remote_id()] = &peer;
    if (session.transport() == Transport::kUdp) ++udp_connections_;
  }
  void Remove(const Session& session, const RemoteGateway& peer) {
    last_found_ = nullptr;
    by_local_id_.erase(session.local().id);
    if (!session.connected()) return;
    // Peers choose these ids, so another may have taken the same one since.
    const auto entry = by_remote_id_.find(session.remote_id());
    if (entry != by_remote_id_.end() && entry->second == &peer) by_remote_id_.erase(entry);
    if (session.transport() == Transport::kUdp) --udp_connections_;
  }

  // Never 0. The ids start at random, so that libraries can tell them from an earlier gateway's.
  RouteId NextRouteId() { return ++last_route_id_ != 0 ? last_route_id_ : ++last_route_id_; }

 private:
  using Index = absl::flat_hash_map<ConnectionId, RemoteGateway*>;

  [[gnu::noinline]] static RemoteGateway* FindIn(const Index& index, ConnectionId id) {
    const auto found = index.find(id);
    return found != index.end() ? found->second : nullptr;
  }

  Index by_local_id_;
  Index by_remote_id_;
  ConnectionId last_id_ = 0;  // Packets come in runs, so it remembers what it found last.
  RemoteGateway* last_found_ = nullptr;
  size_t udp_connections_ = 0;
  RouteId last_route_id_ = static_cast<RouteId>(RandomId());
};

}  // namespace weft::gateway
