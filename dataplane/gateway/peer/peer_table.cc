#include "dataplane/gateway/peer/peer_table.h"

#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "dataplane/base/text.h"

namespace weft::gateway {
namespace {

constexpr size_t kMaxProbes = 64;
// Programs may name any number of addresses that never answer.
constexpr size_t kMaxPeersToKeepUnreachable = 1024;

}  // namespace

PeerTable::PeerTable(UdpLink& link, const IpPort& own_address, PeerObserver& observer,
                     PeerEventSink& events)
    : link_(link),
      links_(link),
      own_address_(own_address),
      context_{.udp = link,
               .observer = observer,
               .events = events,
               .udp_resources = TransportResources(link.receive_capacity()),
               .last_route_id = static_cast<RouteId>(RandomId())} {}

void PeerTable::SetFabric(const FabricConfig& config) {
  Fabric& fabric = fabrics_[config.id];
  if (fabric.config.links != config.links) {
    for (const auto& [address, peer] : fabric.peers) {
      peer->Reconnect("the fabric's transport policy changed");
    }
  }
  fabric.config = config;
}

void PeerTable::RemoveFabric(Instant now, FabricId id) {
  const auto fabric = fabrics_.find(id);
  if (fabric == fabrics_.end()) return;
  while (!fabric->second.peers.empty()) {
    PeerGateway& peer = *fabric->second.peers.begin()->second;
    peer.Fail(now, ErrorCode::kNotFound,
              Concat("is out of reach, as fabric ", peer.fabric().name, " was deleted or rekeyed"));
    Forget(peer);
  }
  fabrics_.erase(fabric);
  links_.RemoveFabric(id);
}

PeerGateway* PeerTable::Find(FabricId fabric, const IpPort& address) {
  const auto found = fabrics_.find(fabric);
  if (found == fabrics_.end()) return nullptr;
  const auto peer = found->second.peers.find(address);
  return peer == found->second.peers.end() ? nullptr : peer->second;
}

Result<PeerGateway*> PeerTable::FindOrAdd(FabricId fabric, const IpPort& address) {
  if (PeerGateway* known = Find(fabric, address)) return known;
  const auto found = fabrics_.find(fabric);
  if (found == fabrics_.end()) {
    return Status(ErrorCode::kNotFound, "the fabric does not exist on this gateway");
  }
  std::optional<LinkAddress> link_address;
  if (address != own_address_) {
    if (address.port == 0 || address.is_wildcard()) {
      return Status(ErrorCode::kInvalidArgument,
                    Concat(address.ToString(), " is not the address of a gateway"));
    }
    WEFT_ASSIGN_OR_RETURN(link_address, link_.AddressOf(address));
  }
  const IpPort plain{.ip = address.ip, .port = address.port};
  auto& peer = peers_[++last_serial_];
  peer = std::make_unique<PeerGateway>(context_, found->second.config, plain, link_address);
  peer->serial = last_serial_;
  found->second.peers[plain] = peer.get();
  return peer.get();
}

void PeerTable::Forget(PeerGateway& peer) {
  fabrics_.at(peer.fabric().id).peers.erase(peer.address());
  peers_.erase(peers_.find(peer.serial));
}

void PeerTable::AddPorts(const std::vector<std::shared_ptr<Port>>& ports) {
  for (const std::shared_ptr<Port>& port : ports) {
    if (fabrics_.contains(port->fabric_id)) links_.Add(port);
  }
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

size_t PeerTable::Receive(Instant now) {
  size_t work = 0;
  if (links_.UdpIsDue(now, context_.udp_connections > 0)) {
    work += ReceiveOn(now, link_, Transport::kUdp);
  }
  for (const std::shared_ptr<Port>& port : links_.ports()) {
    work += ReceiveOn(now, *port->link, port->transport);
    if (port->link->has_events()) OnLinkEvents(*port);
  }
  return work;
}

void PeerTable::OnLinkEvents(Port& port) {
  const Fabric& fabric = fabrics_.at(port.fabric_id);
  for (const LinkEvent& event : port.link->TakeEvents()) {
    if (event.kind == LinkEvent::Kind::kQueuePairFailed) {
      context_.events.Warn(fabric.config.name,
                           Concat("rebuilding the queue pair for messages on ",
                                  port.link->device().info().name, ": ", event.cause.message()));
    }
    for (const auto& [address, peer] : fabric.peers) peer->OnLinkEvent(*port.link, event);
    for (const auto& [id, probe] : probes_) probe->OnLinkEvent(*port.link, event);
  }
}

size_t PeerTable::ReceiveOn(Instant now, Link& link, Transport transport) {
  const std::span<const IncomingBurst> bursts = link.Receive();
  for (IncomingBurst burst : bursts) {
    bool recognised = false;
    while (const std::optional<PacketRun> run = TakeRun(burst)) {
      const auto& index = run->is_reset ? context_.by_remote_id : context_.by_local_id;
      if (const auto peer = index.find(run->connection_id); peer != index.end()) {
        recognised = true;
        peer->second->Receive(now, *run, transport);
      } else if (run->is_trial) {
        recognised = true;  // A trial goes on for a moment after one end has finished with it.
        const auto probe = probes_.find(run->connection_id);
        if (probe != probes_.end()) probe->second->Receive(*run);
      } else if (transport == Transport::kUdp) {
        SendReset(*run, link_, burst.from);
      }
    }
    if (!recognised) ++packets_rejected_;
  }
  return bursts.size();
}

PeerGateway* PeerTable::OwnerOf(const Alarm& alarm) {
  const auto peer = peers_.find(alarm.second);
  return peer != peers_.end() && peer->second->alarm == alarm.first ? peer->second.get() : nullptr;
}

size_t PeerTable::Poll(Instant now) {
  for (; !alarms_.empty() && alarms_.top().first <= now; alarms_.pop()) {
    if (PeerGateway* peer = OwnerOf(alarms_.top())) {
      peer->alarm = kNever;
      peer->Excuse(now - alarms_.top().first);
      peer->MarkDue();
    }
  }
  if (now >= probes_due_) {
    probes_due_ = kNever;
    for (const auto& [id, probe] : probes_) probes_due_ = std::min(probes_due_, probe->Poll(now));
  }
  polling_.clear();
  std::swap(polling_, context_.due);
  for (PeerGateway* peer : polling_) {
    std::optional<Instant> next = peer->Poll(now);
    // One that never connected stays for a while too, so that a scrape sees its failure.
    if (!next.has_value() && now < peer->unreachable_until() &&
        peers_.size() <= kMaxPeersToKeepUnreachable) {
      next = peer->unreachable_until();
    }
    if (!next.has_value()) {
      Forget(*peer);
    } else if (*next <= now) {
      peer->MarkDue();
    } else if (*next < peer->alarm) {
      // An alarm that moves later is left to ring early, so a busy peer seldom touches the heap.
      peer->alarm = *next;
      alarms_.emplace(*next, peer->serial);
    }
  }
  return context_.due.size();
}

Instant PeerTable::NextDeadline() {
  if (!context_.due.empty()) return {};
  while (!alarms_.empty() && OwnerOf(alarms_.top()) == nullptr) alarms_.pop();
  return std::min(probes_due_, alarms_.empty() ? kNever : alarms_.top().first);
}

}  // namespace weft::gateway
