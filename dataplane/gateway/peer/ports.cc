#include "dataplane/gateway/peer/ports.h"

#include <algorithm>

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"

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

void Ports::SetFabric(const FabricConfig& config) {
  const std::lock_guard lock(mutex_);
  fabrics_[config.id].config = config;
}

void Ports::RemoveFabric(FabricId id) {
  const std::lock_guard lock(mutex_);
  fabrics_.erase(id);
}

RdmaDevices Ports::DevicesFor(Transport transport) const {
  if (transport == Transport::kEfa) return discovery_.OfKind(DeviceKind::kEfa);
  const RdmaDevices roce = discovery_.OfKind(DeviceKind::kRoce);
  return roce.empty() ? discovery_.OfKind(DeviceKind::kInfiniBand) : roce;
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

Ports::OpenedDevices Ports::FindOpened(FabricId id, Transport transport) {
  const std::lock_guard lock(mutex_);
  const auto found = fabrics_.find(id);
  return found == fabrics_.end() ? OpenedDevices() : found->second.opened[transport];
}

ReceiveQueueShape Ports::ReceiveQueueOf(FabricId id) {
  const std::lock_guard lock(mutex_);
  const auto found = fabrics_.find(id);
  return found == fabrics_.end() ? ReceiveQueueShape() : found->second.config.receive_queue;
}

Result<Ports::OpenedDevices> Ports::OpenDevices(FabricId id, Transport transport) {
  const std::lock_guard opening(opening_);
  OpenedDevices devices = FindOpened(id, transport);
  if (devices.fabric != nullptr) return devices;

  const ReceiveQueueShape queue = ReceiveQueueOf(id);
  const RdmaOptions options{.receive_buffers = queue.buffers, .receive_groups = queue.groups};
  WEFT_ASSIGN_OR_RETURN(devices.fabric, RdmaFabric::Open(DevicesFor(transport), options));
  Status failure;
  for (size_t rail = 0; rail < devices.fabric->rail_count(); ++rail) {
    const Result<std::shared_ptr<RdmaLink>> link = devices.fabric->OpenLink(rail);
    if (!link.ok()) {
      failure = link.status();
      continue;
    }
    devices.ports.push_back(std::make_shared<Port>(Port{
        id, transport, devices.fabric, *link, TransportResources((*link)->receive_capacity())}));
    if (devices.ports.size() == kMaxMessageRails) break;
  }
  if (devices.ports.empty()) return failure;

  const std::lock_guard lock(mutex_);
  const auto found = fabrics_.find(id);
  if (found == fabrics_.end()) return NoSuchFabric();
  return found->second.opened[transport] = devices;
}

bool Ports::WaitsForRebuild(FabricId id, bool rebuilding) {
  const std::lock_guard lock(mutex_);
  const auto found = fabrics_.find(id);
  if (found == fabrics_.end()) return false;
  Instant& since = found->second.rebuilding_since;
  const Instant now = Now();
  since = rebuilding ? std::min(since, now) : kNever;
  return rebuilding && now - since < kRebuildPatience;
}

Result<TransportOffers> Ports::Offer(FabricId id, std::vector<std::shared_ptr<Port>>& ports) {
  std::unique_lock lock(mutex_);
  if (!fabrics_.contains(id)) return NoSuchFabric();
  const LinkPolicy policy = fabrics_.at(id).config.links;
  lock.unlock();

  TransportOffers offers;
  bool rebuilding = false;
  for (const Transport transport : policy.allowed) {
    TransportOffer& offer = offers.emplace_back(TransportOffer{.transport = transport});
    if (transport == Transport::kUdp) continue;
    if (DevicesFor(transport).empty()) {
      offer.expected = policy.named;
      offer.problem = WhyNoDevice(transport);
      continue;
    }
    const Result<OpenedDevices> devices = OpenDevices(id, transport);
    if (!devices.ok()) {
      offer.problem = devices.status().message();
      continue;
    }
    Status failure;
    for (const std::shared_ptr<Port>& port : devices->ports) {
      ports.push_back(port);
      const Result<RailAddress> address = port->link->local_address();
      if (address.ok()) offer.links.push_back(*address);
      if (!address.ok()) failure = address.status();
    }
    if (devices->fabric->can_read()) offer.rails = devices->fabric->DescribeRails();
    if (offer.links.empty()) {
      offer.problem = failure.message();
      rebuilding = true;
    }
  }
  const bool has_other = std::ranges::count(offers, "", &TransportOffer::problem) != 0;
  if (WaitsForRebuild(id, rebuilding) || (rebuilding && !has_other)) {
    return Status(ErrorCode::kTryAgain, "a failed queue pair is being rebuilt");
  }
  return offers;
}

Status Ports::Connect(FabricId id, const TransportOffer& ours, const TransportOffer& theirs,
                      Candidate& candidate) {
  const OpenedDevices devices = FindOpened(id, ours.transport);
  if (ours.links.empty() || theirs.links.empty()) {
    return {ErrorCode::kPeerUnreachable, "no queue pair was offered"};
  }
  Status failure(ErrorCode::kTryAgain, "the queue pairs changed during the handshake");
  if (devices.fabric == nullptr) return failure;

  const size_t count = std::min(std::max(ours.links.size(), theirs.links.size()), kMaxMessageRails);
  for (size_t number = 0; number < count; ++number) {
    const RailAddress& mine = ours.links[number % ours.links.size()];
    const auto port = std::ranges::find_if(devices.ports, [&](const std::shared_ptr<Port>& each) {
      const Result<RailAddress> address = each->link->local_address();
      return address.ok() && *address == mine;
    });
    if (port == devices.ports.end()) continue;
    const auto route = (*port)->link->Connect(theirs.links[number % theirs.links.size()]);
    if (!route.ok()) {
      failure = route.status();
      continue;
    }
    candidate.paths.push_back({.link = (*port)->link.get(),
                               .address = (*route)->address(),
                               .port = *port,
                               .route = *route,
                               .number = static_cast<uint8_t>(number)});
  }
  if (candidate.paths.empty()) return failure;

  if (ours.rails.empty()) return {};
  if (theirs.rails.empty()) {
    candidate.read_access.problem = "the peer offers no RDMA read";
  } else if (const auto reads = devices.fabric->ConnectRails(theirs.rails); reads.ok()) {
    candidate.read_access = {.reads = *reads, .fabric = devices.fabric};
  } else {
    candidate.read_access.problem = reads.status().message();
  }
  return {};
}

Result<Candidates> Ports::Match(FabricId id, const IpPort& peer, TransportOffers& ours,
                                const TransportOffers& theirs) {
  Candidates candidates;
  for (const auto& [our_index, their_index] : Rank(ours, theirs)) {
    TransportOffer& mine = ours[our_index];
    const TransportOffer& other = theirs[their_index];
    Candidate& candidate = candidates.list.emplace_back(
        Candidate{.transport = mine.transport, .expected = mine.expected || other.expected});
    if (mine.transport == Transport::kUdp) {
      WEFT_ASSIGN_OR_RETURN(const LinkAddress address, udp_.AddressOf(peer));
      candidate.paths.push_back({.link = &udp_, .address = address});
      continue;
    }
    if (mine.problem.empty() && other.problem.empty()) {
      const Status connected = Connect(id, mine, other, candidate);
      // The next handshake offers the new queue pairs, so this is no verdict on the transport.
      if (connected.code() == ErrorCode::kTryAgain) return connected;
      mine.problem = connected.message();
      if (candidate.read_access.reads == nullptr) mine.rails.clear();
    }
    if (!mine.problem.empty()) {
      candidate.problem = Concat("on gateway ", own_address_.ToString(), ", ", mine.problem);
    } else if (!other.problem.empty()) {
      candidate.problem = Concat("on gateway ", peer.ToString(), ", ", other.problem);
    }
  }
  if (candidates.list.empty()) {
    candidates.mismatch =
        Concat("the fabric's transport policy allows ", Names(ours), " here and ", Names(theirs),
               " there; change one so that they have a link in common");
  }
  return candidates;
}

LinkStats StatsOf(const LinkCounters& counters) {
  return {.traffic = {.packets_sent = counters.datagrams_sent.Get(),
                      .packets_received = counters.datagrams_received.Get(),
                      .bytes_sent = counters.bytes_sent.Get(),
                      .bytes_received = counters.bytes_received.Get()},
          .send_errors = counters.send_errors.Get(),
          .sends_blocked = counters.sends_blocked.Get(),
          .receive_overflows = counters.receive_overflows.Get()};
}

void Ports::AddLinkStats(std::vector<LinkStats>& links) {
  const std::lock_guard lock(mutex_);
  for (const auto& [id, fabric] : fabrics_) {
    for (const auto& [transport, devices] : fabric.opened) {
      for (const std::shared_ptr<Port>& port : devices.ports) {
        const DeviceInfo& device = port->link->device().info();
        LinkStats& stats = links.emplace_back(StatsOf(port->link->counters()));
        stats.name = Concat(device.name, "/", fabric.config.name);
        stats.transport = transport;
        stats.address = GidToString(device.gid);
        stats.max_mtu = device.max_datagram_size;
        stats.receive_buffers = port->link->receive_buffers();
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
