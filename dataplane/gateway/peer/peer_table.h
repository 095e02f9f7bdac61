// The fabrics and their peers. A peer is polled only when something happened or its alarm is due.
#pragma once

#include <map>
#include <memory>
#include <queue>
#include <vector>

#include "dataplane/gateway/peer/link_set.h"
#include "dataplane/gateway/peer/peer_gateway.h"
#include "dataplane/link/udp_link.h"

namespace weft::gateway {

class PeerTable {
 public:
  PeerTable(UdpLink& link, const IpPort& own_address, PeerObserver& observer,
            PeerEventSink& events);

  // For the connections that are yet to be offered.
  void WantSeal(bool wanted) { context_.wants_seal = wanted; }
  void SetFabric(const FabricConfig& config);
  void RemoveFabric(Instant now, FabricId id);
  bool HasFabric(FabricId id) const { return fabrics_.contains(id); }

  PeerGateway* Find(FabricId fabric, const IpPort& address);
  // One that nobody holds or connects to by the end of the pass is forgotten again.
  Result<PeerGateway*> FindOrAdd(FabricId fabric, const IpPort& address);
  // By serial number.
  const std::map<uint64_t, std::unique_ptr<PeerGateway>>& all() const { return peers_; }

  // Leaves out those of a fabric that is gone.
  void AddPorts(const std::vector<std::shared_ptr<Port>>& ports);
  LinkSet& links() { return links_; }
  const LinkSet& links() const { return links_; }

  // A probe has one id at both ends, and lasts until TakeProbe.
  Status AddProbe(ConnectionId id, std::unique_ptr<PathChoice> probe);
  const PathChoice& probe(ConnectionId id) const { return *probes_.at(id); }
  std::unique_ptr<PathChoice> TakeProbe(ConnectionId id);

  // Each returns the work done.
  size_t Receive(Instant now);
  size_t Poll(Instant now);
  Instant NextDeadline();

  uint64_t packets_rejected() const { return packets_rejected_; }

 private:
  struct Fabric {
    FabricConfig config;
    std::map<IpPort, PeerGateway*> peers;
  };
  // Stale unless the peer's `alarm` is still this time.
  using Alarm = std::pair<Instant, uint64_t>;

  size_t ReceiveOn(Instant now, Link& link, Transport transport);
  void OnLinkEvents(Port& port);
  PeerGateway* OwnerOf(const Alarm& alarm);
  void Forget(PeerGateway& peer);

  UdpLink& link_;
  LinkSet links_;
  IpPort own_address_;
  PeerContext context_;
  std::map<FabricId, Fabric> fabrics_;
  std::map<uint64_t, std::unique_ptr<PeerGateway>> peers_;
  std::priority_queue<Alarm, std::vector<Alarm>, std::greater<>> alarms_;
  std::vector<PeerGateway*> polling_;
  std::map<ConnectionId, std::unique_ptr<PathChoice>> probes_;
  Instant probes_due_ = kNever;
  uint64_t last_serial_ = 0;
  uint64_t packets_rejected_ = 0;
};

}  // namespace weft::gateway
