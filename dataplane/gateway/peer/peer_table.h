// Keeps this gateway connected to the other gateways of its fabrics: it dials them, chooses a path
// to each, and gives up on those that stay silent. PeerTable is the way in. It hands out a
// PeerGateway for each address, and takes arriving packets to the session that they belong to.
//
// May use: dataplane/base, dataplane/formats, dataplane/link, dataplane/link/rdma,
// dataplane/transport, api/include.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <vector>

#include "dataplane/gateway/peer/link_set.h"
#include "dataplane/gateway/peer/remote_gateway.h"
#include "dataplane/gateway/peer/shard_map.h"
#include "dataplane/link/udp_link.h"

namespace weft::gateway {

// Where one shard stands in its node.
struct ShardPlace {
  bool Serves(ShardNumber number) const { return map.IndexOf(number) == index; }

  IpPort own_address;
  ShardMap map = ShardMap();
  size_t index = 0;
  SiblingLink* siblings = nullptr;  // Null on a node with one shard.
};

class PeerTable {
 public:
  // The keys rise in the order in which the peers were added, so a walk can pause and go on.
  using Peers = std::map<uint64_t, std::unique_ptr<PeerGateway>>;

  PeerTable(UdpLink& link, const ShardPlace& place, PeerObserver& observer, PeerEventSink& events);

  // It applies to the connections that are yet to be offered.
  void WantSeal(bool wanted) { udp_.wants_seal = wanted; }
  // All shards are given the same `crowd`, unless there is only one.
  void SetFabric(const FabricConfig& config, std::shared_ptr<Crowd> crowd = nullptr);
  // `weight` is relative to the default. It may be set before the fabric is.
  void SetWeight(FabricId id, double weight);
  void RemoveFabric(Instant now, FabricId id);
  bool HasFabric(FabricId id) const { return fabrics_.contains(id); }

  PeerGateway* Find(FabricId fabric, const RouteAddress& address);
  // Null for a loopback too.
  RemoteGateway* FindRemote(FabricId fabric, const RouteAddress& address);
  // A peer that nobody holds or connects to by the end of the pass is forgotten again.
  Result<PeerGateway*> FindOrAdd(FabricId fabric, const RouteAddress& address);
  const Peers& all() const { return peers_; }

  const ShardPlace& place() const { return place_; }

  // Receives on the port from now on, unless its fabric is gone.
  void AddPort(const std::shared_ptr<Port>& port);
  // Adds the links' descriptors to `sources`. False if there is work already.
  bool PrepareToSleep(std::vector<pollfd>& sources) {
    return links_.PrepareToSleep(sources, !peers_.empty() || !probes_.empty());
  }

  // A probe has one id at both ends, and lasts until TakeProbe.
  Status AddProbe(ConnectionId id, std::unique_ptr<PathChoice> probe);
  const PathChoice& probe(ConnectionId id) const { return *probes_.at(id); }
  std::unique_ptr<PathChoice> TakeProbe(ConnectionId id);

  // Each returns the work done. `records_wait` says that this pass has something to send.
  size_t Receive(Instant now, bool records_wait = false);
  size_t Poll(Instant now) { return now >= probes_due_ || schedule_.IsDue(now) ? PollDue(now) : 0; }
  Instant NextDeadline() { return std::min(probes_due_, schedule_.NextDeadline()); }
  // Ends every connection, and tells the peers that this gateway will be back.
  void SayRestarting(Instant now);

  uint64_t packets_rejected() const { return packets_rejected_; }

 private:
  struct Fabric {
    FabricConfig config;
    std::map<RouteAddress, Peers::iterator> peers;
  };

  PeerGateway& Add(Fabric& fabric, std::unique_ptr<PeerGateway> peer);
  PeerGateway& AddLoopback(Fabric& fabric, const RouteAddress& address);
  size_t ReceiveOnOtherLinks(Instant now);
  void Distribute(Instant now, std::span<const IncomingBurst> bursts, Transport transport,
                  bool passed_on = false);
  size_t PollDue(Instant now);
  void OnLinkEvents(Port& port);
  void ForgetTenantIfUnused(FabricId id);
  void Forget(const PeerGateway& peer);

  UdpLink& link_;
  LinkSet links_;
  const ShardPlace place_;
  PeerObserver& observer_;
  PeerEventSink& events_;
  UdpPort udp_;
  SessionIndex sessions_;
  PollSchedule schedule_;
  std::map<FabricId, Fabric> fabrics_;
  std::map<FabricId, Tenant> tenants_;
  Peers peers_;  // They refer to all of the above, and so must be destroyed first.
  std::map<ConnectionId, std::unique_ptr<PathChoice>> probes_;
  Instant probes_due_ = kNever;
  uint64_t last_serial_ = 0;
  uint64_t packets_rejected_ = 0;
};

}  // namespace weft::gateway
