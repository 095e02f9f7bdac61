#include "dataplane/gateway/peer/ports.h"

#include <algorithm>

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"
#include "dataplane/link/rdma/read_peer.h"

namespace weft::gateway {
namespace {

// Handshakes wait this long for a queue pair to come back, rather than settle for less.
constexpr Duration kRebuildPatience = std::chrono::seconds(2);

Status NoSuchFabric() {
  return {ErrorCode::kNotFound, "the fabric does not exist on this gateway"};
}

std::string Names(const TransportOffers& offers) {
  std::string names;
  for (const TransportOffer& offer : offers) {
    names += Concat(names.empty() ? "" : ",", TransportName(offer.transport));
  }
  return names.empty() ? "no link" : names;
}

// Pairs of positions in `ours` and `theirs`, in an order that does not depend on which is which.
std::vector<std::pair<size_t, size_t>> Rank(const TransportOffers& ours,
                                            const TransportOffers& theirs) {
  std::vector<std::pair<size_t, size_t>> shared;
  for (const Transport transport : kLinksBestFirst) {
    const auto mine = std::ranges::find(ours, transport, &TransportOffer::transport);
    const auto other = std::ranges::find(theirs, transport, &TransportOffer::transport);
    if (mine == ours.end() || other == theirs.end()) continue;
    shared.emplace_back(mine - ours.begin(), other - theirs.begin());
  }
  std::ranges::stable_sort(shared, {}, [](const auto& pair) { return pair.first + pair.second; });
  return shared;
}

}  // namespace

RdmaDevices DevicesFor(const Discovery& discovery, Transport transport) {
  if (transport == Transport::kEfa) return discovery.OfKind(DeviceKind::kEfa);
  if (transport != Transport::kVerbs) return {};
  const RdmaDevices roce = discovery.OfKind(DeviceKind::kRoce);
  return roce.empty() ? discovery.OfKind(DeviceKind::kInfiniBand) : roce;
}

void Ports::SetFabric(const FabricConfig& config) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Fabric>& fabric = fabrics_[config.id];
  if (fabric == nullptr) fabric = std::make_shared<Fabric>();
  fabric->config = config;
  // Without a secret it has no peers. What fails here is tried again, and reported, by a handshake.
  if (config.secret.empty()) return;
  for (const Transport transport : config.links.allowed) {
    if (DevicesFor(discovery_, transport).empty() || fabric->opened.contains(transport)) continue;
    openings_.PostInOrder(config.id, JobKind::kSlow,
                          [this, weak = std::weak_ptr(fabric), transport] {
                            if (const std::shared_ptr<Fabric> wanted = weak.lock())
                              Open(*wanted, transport).status().IgnoreError();
                          });
  }
}

void Ports::RemoveFabric(FabricId id) {
  const std::lock_guard lock(mutex_);
  fabrics_.erase(id);
}

bool Ports::MayUseDevices(FabricId id) {
  const std::shared_ptr<Fabric> fabric = Find(id);
  if (fabric == nullptr) return false;
  return std::ranges::any_of(ConfigOf(*fabric).links.allowed, [this](Transport transport) {
    return !DevicesFor(discovery_, transport).empty();
  });
}

std::shared_ptr<Ports::Fabric> Ports::Find(FabricId id) {
  const std::lock_guard lock(mutex_);
  const auto found = fabrics_.find(id);
  return found != fabrics_.end() ? found->second : nullptr;
}

FabricConfig Ports::ConfigOf(const Fabric& fabric) {
  const std::lock_guard lock(mutex_);
  return fabric.config;
}

std::string Ports::WhyNoDevice(Transport transport) const {
  std::string why = discovery_.absence;
  if (!discovery_.unusable.empty()) {
    const UnusableDevice& first = discovery_.unusable.front();
    why = Concat(first.name, ": ", first.reason.message());
  }
  return Concat("it has no usable ", transport == Transport::kEfa ? "EFA" : "RoCE or InfiniBand",
                " device", why.empty() ? "" : " (" + why + ")",
                "; give it one, or allow udp in the fabric's transport policy");
}

Result<std::shared_ptr<const FabricDevices>> Ports::Open(Fabric& fabric, Transport transport) {
  const std::lock_guard opening(fabric.opening);
  if (const auto found = fabric.opened.find(transport); found != fabric.opened.end()) {
    return found->second;
  }
  WEFT_ASSIGN_OR_RETURN(
      const auto devices,
      FabricDevices::Open(ConfigOf(fabric), transport, DevicesFor(discovery_, transport), map_));
  // The ports of a fabric that has gone meanwhile must not pass for those of its successor.
  const auto is_current = [&] { return Find(ConfigOf(fabric).id).get() == &fabric; };
  for (size_t index = 0; index < devices->shards.size(); ++index) {
    for (const std::shared_ptr<Port>& port : devices->shards[index].ports) {
      if (port != nullptr) serve_(index, port, is_current);
    }
  }
  const std::lock_guard lock(mutex_);
  return fabric.opened[transport] = devices;
}

// Where the number's own devices have refused, others of its shard take their place.
std::vector<std::shared_ptr<Port>> Ports::PortsOf(const FabricDevices& devices,
                                                  ShardNumber here) const {
  const auto& by_rail = devices.shards[map_.IndexOf(here)].ports;
  std::vector<std::shared_ptr<Port>> ports;
  const auto add = [&](const std::shared_ptr<Port>& port) {
    if (port != nullptr && ports.size() < kMaxMessageRails &&
        std::ranges::count(ports, port) == 0) {
      ports.push_back(port);
    }
  };
  for (const size_t rail : map_.RailsOf(here, devices.fabric->rail_count())) add(by_rail[rail]);
  std::ranges::for_each(by_rail, add);
  return ports;
}

bool Ports::WaitsForRebuild(Fabric& fabric, ShardNumber here, bool rebuilding) {
  const std::lock_guard lock(mutex_);
  const Instant now = Now();
  if (!rebuilding) fabric.rebuilding_since.erase(here);
  return rebuilding &&
         now - fabric.rebuilding_since.try_emplace(here, now).first->second < kRebuildPatience;
}

Result<TransportOffers> Ports::Offer(FabricId id, ShardNumber here) {
  const std::shared_ptr<Fabric> fabric = Find(id);
  if (fabric == nullptr) return NoSuchFabric();
  const LinkPolicy policy = ConfigOf(*fabric).links;

  TransportOffers offers;
  bool rebuilding = false;
  for (const Transport transport : policy.allowed) {
    TransportOffer& offer = offers.emplace_back(TransportOffer{.transport = transport});
    if (transport == Transport::kUdp) continue;
    if (DevicesFor(discovery_, transport).empty()) {
      offer.expected = policy.named;
      offer.problem = WhyNoDevice(transport);
      continue;
    }
    const auto opened = Open(*fabric, transport);
    if (!opened.ok()) {
      offer.problem = opened.status().message();
      continue;
    }
    const FabricDevices& devices = **opened;
    const std::vector<std::shared_ptr<Port>> ports = PortsOf(devices, here);
    Status failure = devices.failure;
    for (const std::shared_ptr<Port>& port : ports) {
      const Result<RailAddress> address = port->link->local_address();
      if (address.ok()) offer.links.push_back(*address);
      if (!address.ok()) failure = address.status();
    }
    if (devices.shards[map_.IndexOf(here)].reads != nullptr) {
      offer.rails = devices.fabric->DescribeRails();
    }
    if (offer.links.empty()) {
      offer.problem = failure.message();
      rebuilding |= !ports.empty();
    }
  }
  const bool has_other = std::ranges::count(offers, "", &TransportOffer::problem) != 0;
  if (WaitsForRebuild(*fabric, here, rebuilding) || (rebuilding && !has_other)) {
    return Status(ErrorCode::kTryAgain, "a failed queue pair is being rebuilt");
  }
  return offers;
}

Status Ports::Connect(FabricId id, ShardNumber here, const TransportOffer& ours,
                      const TransportOffer& theirs, Candidate& candidate) {
  if (ours.links.empty() || theirs.links.empty()) {
    return {ErrorCode::kPeerUnreachable, "no queue pair was offered"};
  }
  Status failure(ErrorCode::kTryAgain, "the queue pairs changed during the handshake");
  const std::shared_ptr<Fabric> fabric = Find(id);
  if (fabric == nullptr) return failure;
  WEFT_ASSIGN_OR_RETURN(const auto devices, Open(*fabric, ours.transport));
  const std::vector<std::shared_ptr<Port>> ports = PortsOf(*devices, here);

  std::vector<RailPair> near;
  const size_t count = std::min(std::max(ours.links.size(), theirs.links.size()), kMaxMessageRails);
  for (size_t number = 0; number < count; ++number) {
    const RailAddress& mine = ours.links[number % ours.links.size()];
    const RailAddress& other = theirs.links[number % theirs.links.size()];
    const auto port = std::ranges::find_if(ports, [&](const std::shared_ptr<Port>& each) {
      const Result<RailAddress> address = each->link->local_address();
      return address.ok() && *address == mine;
    });
    if (port == ports.end()) continue;
    const auto route = (*port)->link->Connect(other);
    if (!route.ok()) {
      failure = route.status();
      continue;
    }
    candidate.paths.push_back({.link = (*port)->link.get(),
                               .address = (*route)->address(),
                               .port = *port,
                               .route = *route,
                               .number = static_cast<uint8_t>(number)});
    const auto rail = std::ranges::find(theirs.rails, other.gid, &RailAddress::gid);
    near.push_back(
        {static_cast<uint8_t>((*port)->rail), static_cast<uint8_t>(rail - theirs.rails.begin())});
  }
  if (candidate.paths.empty()) return failure;

  const std::shared_ptr<ReadRails>& rails = devices->shards[map_.IndexOf(here)].reads;
  if (ours.rails.empty() || rails == nullptr) return {};
  if (theirs.rails.empty()) {
    candidate.read_access.problem = "the peer offers no RDMA read";
  } else if (const auto reads = ReadPeer::Connect(rails, theirs.rails, near); reads.ok()) {
    candidate.read_access.reads = *reads;
  } else {
    candidate.read_access.problem = reads.status().message();
  }
  return {};
}

Result<Candidates> Ports::Match(FabricId id, const RouteAddress& peer, TransportOffers& ours,
                                const TransportOffers& theirs) {
  Candidates candidates;
  for (const auto& [our_index, their_index] : Rank(ours, theirs)) {
    TransportOffer& mine = ours[our_index];
    const TransportOffer& other = theirs[their_index];
    Candidate& candidate = candidates.list.emplace_back(
        Candidate{.transport = mine.transport, .expected = mine.expected || other.expected});
    if (mine.transport == Transport::kUdp) {
      UdpLink* const udp = udp_[map_.IndexOf(peer.here)];
      WEFT_ASSIGN_OR_RETURN(const LinkAddress address, udp->AddressOf(peer.gateway));
      candidate.paths.push_back({.link = udp, .address = address});
      continue;
    }
    if (mine.problem.empty() && other.problem.empty()) {
      const Status connected = Connect(id, peer.here, mine, other, candidate);
      // The next handshake offers the new queue pairs, so this is no verdict on the transport.
      if (connected.code() == ErrorCode::kTryAgain) return connected;
      mine.problem = connected.message();
      if (candidate.read_access.reads == nullptr) mine.rails.clear();
    }
    if (!mine.problem.empty()) {
      candidate.problem = Concat("on gateway ", own_address_.ToString(), ", ", mine.problem);
    } else if (!other.problem.empty()) {
      candidate.problem = Concat("on gateway ", peer.gateway.ToString(), ", ", other.problem);
    }
  }
  if (candidates.list.empty()) {
    candidates.mismatch =
        Concat("the fabric's transport policy allows ", Names(ours), " here and ", Names(theirs),
               " there; change one so that they have a link in common");
  }
  return candidates;
}

void AddCounters(const LinkCounters& counters, LinkStats& stats) {
  stats.traffic.packets_sent += counters.datagrams_sent.Get();
  stats.traffic.packets_received += counters.datagrams_received.Get();
  stats.traffic.bytes_sent += counters.bytes_sent.Get();
  stats.traffic.bytes_received += counters.bytes_received.Get();
  stats.send_errors += counters.send_errors.Get();
  stats.sends_blocked += counters.sends_blocked.Get();
  stats.receive_overflows += counters.receive_overflows.Get();
}

void Ports::AddLinkStats(std::vector<LinkStats>& links) {
  const std::lock_guard lock(mutex_);
  for (const auto& [id, fabric] : fabrics_) {
    for (const auto& [transport, devices] : fabric->opened) {
      for (size_t rail = 0; rail < devices->fabric->rail_count(); ++rail) {
        const DeviceInfo& device = devices->fabric->device(rail).info();
        LinkStats stats{.name = Concat(device.name, "/", fabric->config.name),
                        .transport = transport,
                        .address = GidToString(device.gid),
                        .max_mtu = device.max_datagram_size};
        for (const FabricDevices::OfShard& shard : devices->shards) {
          if (shard.ports[rail] == nullptr) continue;
          AddCounters(shard.ports[rail]->link->counters(), stats);
          stats.receive_buffers += shard.ports[rail]->link->receive_buffers();
        }
        if (stats.receive_buffers != 0) links.push_back(std::move(stats));
      }
    }
  }
}

Result<Discovery> ChooseDevices(Discovery discovery, const DeviceFilter& filter) {
  std::vector<std::string> present;
  for (const auto& device : discovery.devices) present.push_back(device->info().name);
  for (const UnusableDevice& device : discovery.unusable) present.push_back(device.name);
  for (const std::string& name : filter.names) {
    if (filter.excludes || std::ranges::count(present, name) != 0) continue;
    std::string all;
    for (const std::string& each : present) all += (all.empty() ? "" : ", ") + each;
    return Status(ErrorCode::kNotFound, Concat("--devices names ", name, ", but this node has ",
                                               all.empty() ? "no RDMA device" : "only " + all));
  }
  std::erase_if(discovery.devices, [&](const std::shared_ptr<RdmaDevice>& device) {
    const std::string& name = device->info().name;
    if ((std::ranges::count(filter.names, name) != 0) != filter.excludes) return false;
    discovery.unusable.push_back({name, {ErrorCode::kCancelled, "--devices leaves it out"}});
    return true;
  });
  return discovery;
}

}  // namespace weft::gateway
