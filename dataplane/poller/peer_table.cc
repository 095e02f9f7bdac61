#include "dataplane/poller/peer_table.h"

#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "dataplane/base/text.h"

namespace weft::poller {

PeerTable::PeerTable(UdpLink& link, const IpPort& own_address, PeerObserver& observer,
                     Events& events)
    : link_(link),
      own_address_(own_address),
      context_{.link = link,
               .observer = observer,
               .events = events,
               .resources = TransportResources(link.receive_capacity()),
               .last_route_id = static_cast<RouteId>(RandomId())} {}

void PeerTable::SetFabric(const FabricConfig& config) { fabrics_[config.id].config = config; }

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

void PeerTable::SendToFabric(FabricId fabric, ConstBytes message) {
  const auto found = fabrics_.find(fabric);
  if (found == fabrics_.end()) return;
  for (const auto& [address, peer] : found->second.peers) peer->SendSurely(message);
}

void PeerTable::Forget(PeerGateway& peer) {
  fabrics_.at(peer.fabric().id).peers.erase(peer.address());
  peers_.erase(peers_.find(peer.serial));
}

size_t PeerTable::Receive(Instant now) {
  const std::span<const IncomingBurst> bursts = link_.Receive();
  for (IncomingBurst burst : bursts) {
    bool recognised = false;
    while (const std::optional<PacketRun> run = TakeRun(burst)) {
      const auto& index = run->is_reset ? context_.by_remote_id : context_.by_local_id;
      if (const auto peer = index.find(run->connection_id); peer != index.end()) {
        recognised = true;
        peer->second->Receive(now, *run);
      } else {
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
  polling_.clear();
  std::swap(polling_, context_.due);
  for (PeerGateway* peer : polling_) {
    const std::optional<Instant> next = peer->Poll(now);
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
  return alarms_.empty() ? kNever : alarms_.top().first;
}

}  // namespace weft::poller
