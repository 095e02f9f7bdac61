#include "dataplane/gateway/peer/peer_table.h"

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"
#include "dataplane/gateway/peer/loopback.h"

namespace weft::gateway {
namespace {

// Each probe sends on every path, and callers can ask for any number of them.
constexpr size_t kMaxProbes = 64;

}  // namespace

PeerTable::PeerTable(UdpLink& link, const ShardPlace& place, PeerObserver& observer,
                     PeerEventSink& events)
    : link_(link),
      links_(link, place.siblings),
      place_(place),
      observer_(observer),
      events_(events),
      udp_(link) {}

void PeerTable::SetFabric(const FabricConfig& config, std::shared_ptr<Crowd> crowd) {
  if (crowd != nullptr) tenants_[config.id].crowd = std::move(crowd);
  Fabric& fabric = fabrics_[config.id];
  const auto reconnect = [&](const char* cause) {
    for (const auto& [address, entry] : fabric.peers) entry->second->Reconnect(cause);
  };
  if (fabric.config.links != config.links) reconnect("the fabric's transport policy changed");
  // A connection's heartbeats suit the timeout that it began with, and could outlast a shorter one.
  if (config.peer_timeout < fabric.config.peer_timeout) {
    reconnect("the fabric's peer_timeout was shortened");
  }
  fabric.config = config;
}

void PeerTable::RemoveFabric(Instant now, FabricId id) {
  const auto fabric = fabrics_.find(id);
  if (fabric == fabrics_.end()) return;
  while (!fabric->second.peers.empty()) {
    PeerGateway& peer = *fabric->second.peers.begin()->second->second;
    peer.Fail(now, ErrorCode::kNotFound,
              Concat("is out of reach, as fabric ", peer.fabric().name, " was deleted or rekeyed"));
    Forget(peer);
  }
  fabrics_.erase(fabric);
  ForgetTenantIfUnused(id);
  links_.RemoveFabric(id);
}

void PeerTable::SetWeight(FabricId id, double weight) {
  tenants_[id].weight = weight;
  ForgetTenantIfUnused(id);
}

// A fabric that is rekeyed is removed and set again, and keeps its weight meanwhile.
void PeerTable::ForgetTenantIfUnused(FabricId id) {
  if (!fabrics_.contains(id) && tenants_[id].weight == Tenant().weight) tenants_.erase(id);
}

PeerGateway* PeerTable::Find(FabricId fabric, const RouteAddress& address) {
  const auto found = fabrics_.find(fabric);
  if (found == fabrics_.end()) return nullptr;
  const auto peer = found->second.peers.find(address);
  return peer == found->second.peers.end() ? nullptr : peer->second->second.get();
}

RemoteGateway* PeerTable::FindRemote(FabricId fabric, const RouteAddress& address) {
  PeerGateway* peer = Find(fabric, address);
  return peer != nullptr ? peer->remote() : nullptr;
}

Result<PeerGateway*> PeerTable::FindOrAdd(FabricId fabric, const RouteAddress& address) {
  if (PeerGateway* known = Find(fabric, address)) return known;
  const auto found = fabrics_.find(fabric);
  if (found == fabrics_.end()) {
    return Status(ErrorCode::kNotFound, "the fabric does not exist on this gateway");
  }
  const IpPort& gateway = address.gateway;
  const RouteAddress plain{{.ip = gateway.ip, .port = gateway.port}, address.there, address.here};
  if (address.there >= kShardNumbers || gateway.port == 0 ||
      (gateway.is_wildcard() && gateway != place_.own_address)) {
    return Status(ErrorCode::kInvalidArgument,
                  Concat(gateway.ToString(), " is not the address of a gateway"));
  }
  if (gateway == place_.own_address && place_.Serves(address.there)) {
    return &AddLoopback(found->second, plain);
  }
  WEFT_ASSIGN_OR_RETURN(const LinkAddress udp_address, link_.AddressOf(gateway));
  return &Add(found->second, std::make_unique<RemoteGateway>(schedule_, observer_, events_,
                                                             sessions_, udp_, found->second.config,
                                                             tenants_[fabric], plain, udp_address));
}

PeerGateway& PeerTable::Add(Fabric& fabric, std::unique_ptr<PeerGateway> peer) {
  const auto entry = peers_.emplace(++last_serial_, std::move(peer)).first;
  fabric.peers[entry->second->route()] = entry;
  return *entry->second;
}

// Both ends last as long as their fabric.
PeerGateway& PeerTable::AddLoopback(Fabric& fabric, const RouteAddress& address) {
  const auto add = [&](const RouteAddress& end) {
    return static_cast<Loopback*>(
        &Add(fabric, std::make_unique<Loopback>(schedule_, observer_, fabric.config, end,
                                                sessions_.NextRouteId())));
  };
  Loopback* const near = add(address);
  if (address.here != address.there) {
    near->other_end = add({address.gateway, address.here, address.there});
    near->other_end->other_end = near;
  }
  return *near;
}

void PeerTable::Forget(const PeerGateway& peer) {
  peers_.erase(fabrics_.at(peer.fabric().id).peers.extract(peer.route()).mapped());
}

void PeerTable::AddPort(const std::shared_ptr<Port>& port) {
  if (fabrics_.contains(port->fabric_id)) links_.Add(port);
}

Status PeerTable::AddProbe(ConnectionId id, std::unique_ptr<PathChoice> probe) {
  if (probes_.size() >= kMaxProbes || !probes_.try_emplace(id, std::move(probe)).second) {
    return {ErrorCode::kTryAgain, "too many probes are under way; try again"};
  }
  probes_due_ = {};
  return {};
}

std::unique_ptr<PathChoice> PeerTable::TakeProbe(ConnectionId id) {
  return std::move(probes_.extract(id).mapped());
}

size_t PeerTable::Receive(Instant now, bool records_wait) {
  size_t work = 0;
  if (links_.UdpIsDue(now, sessions_.has_udp_connections(), records_wait)) {
    const std::span<const IncomingBurst> bursts = link_.Receive();
    links_.OnUdpPolled(now, bursts.empty());
    work = bursts.size();
    if (work != 0) Distribute(now, bursts, Transport::kUdp);
  }
  const bool has_others = !links_.ports().empty() || place_.siblings != nullptr;
  return has_others ? work + ReceiveOnOtherLinks(now) : work;
}

[[gnu::noinline]] size_t PeerTable::ReceiveOnOtherLinks(Instant now) {
  size_t work = 0;
  links_.PollPorts(now, [&](Port& port) {
    const std::span<const IncomingBurst> bursts = port.link->Receive();
    work += bursts.size();
    if (!bursts.empty()) Distribute(now, bursts, port.transport);
    if (port.link->has_events()) OnLinkEvents(port);
    return !bursts.empty();
  });
  if (place_.siblings == nullptr || !place_.siblings->has_arrivals()) return work;
  for (const IncomingBurst& burst : place_.siblings->Receive()) {
    const bool passed_on = SiblingLink::WasPassedOn(burst);
    Distribute(now, {&burst, 1}, passed_on ? Transport::kUdp : Transport::kShm, passed_on);
    ++work;
  }
  return work;
}

void PeerTable::OnLinkEvents(Port& port) {
  const Fabric& fabric = fabrics_.at(port.fabric_id);
  for (const LinkEvent& event : port.link->TakeEvents()) {
    if (event.kind == LinkEvent::Kind::kQueuePairFailed) {
      events_.Warn(fabric.config.name,
                   Concat("rebuilding the queue pair for messages on ",
                          port.link->device().info().name, ": ", event.cause.message()));
    }
    if (event.kind == LinkEvent::Kind::kQueuePairRebuilt) port.fabric->OnLinkRebuilt();
    for (const auto& [address, entry] : fabric.peers) {
      if (RemoteGateway* peer = entry->second->remote()) peer->OnLinkEvent(*port.link, event);
    }
    for (const auto& [id, probe] : probes_) probe->OnLinkEvent(*port.link, event);
  }
}

void PeerTable::Distribute(Instant now, std::span<const IncomingBurst> bursts, Transport transport,
                           bool passed_on) {
  for (IncomingBurst burst : bursts) {
    bool recognised = false;
    while (const std::optional<PacketRun> run = TakeRun(burst)) {
      if (RemoteGateway* peer = sessions_.Find(*run)) {
        recognised = true;
        peer->Receive(now, *run, transport);
      } else if (transport == Transport::kUdp && !place_.Serves(run->shard())) {
        recognised = true;
        place_.siblings->PassOn(place_.map.IndexOf(run->shard()), run->bytes, run->datagram_size);
      } else if (run->is_trial) {
        recognised = true;  // A trial goes on for a moment after one end has finished with it.
        const auto probe = probes_.find(run->connection_id);
        if (probe != probes_.end()) probe->second->Receive(*run);
      } else if (transport == Transport::kUdp && !passed_on) {
        SendReset(*run, link_, burst.from);
      }
    }
    if (!recognised) ++packets_rejected_;
  }
}

size_t PeerTable::PollDue(Instant now) {
  if (now >= probes_due_) {
    probes_due_ = kNever;
    for (const auto& [id, probe] : probes_) probes_due_ = std::min(probes_due_, probe->Poll(now));
  }
  return schedule_.Poll(now, [this](const PollSchedule::Member& member) {
    Forget(static_cast<const PeerGateway&>(member));
  });
}

void PeerTable::SayRestarting(Instant now) {
  for (const auto& [serial, peer] : peers_) {
    if (RemoteGateway* remote = peer->remote()) remote->SayRestarting(now);
  }
}

}  // namespace weft::gateway
