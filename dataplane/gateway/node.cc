#include "dataplane/gateway/node.h"

#include <atomic>
#include <optional>

#include "dataplane/base/check.h"
#include "dataplane/base/cpus.h"
#include "dataplane/base/text.h"
#include "dataplane/base/waiting.h"
#include "dataplane/gateway/node/saved_state.h"
#include "dataplane/gateway/node/stats_merger.h"
#include "dataplane/gateway/peer/ports.h"
#include "dataplane/gateway/shard/shard_set.h"

namespace weft {

using gateway::PathChoice;
using gateway::PeerGateway;
using gateway::Pending;
using gateway::RemoteGateway;
using gateway::Shard;
using gateway::ShardMap;
using gateway::ShardThread;
using Spread = gateway::Placement::Spread;

namespace {

// A probe that nobody else drives is asked this often whether all its paths have answered.
constexpr Duration kProbeCheckInterval = std::chrono::milliseconds(5);

IpPort Advertised(IpPort wanted, const IpPort& bound) {
  if (wanted.is_wildcard()) wanted.ip = bound.ip;
  return {.ip = wanted.ip, .port = wanted.port == 0 ? bound.port : wanted.port};
}

// Those of the devices that the shards divide among them.
std::vector<int> NumaNodesOf(const Discovery& discovery) {
  RdmaDevices devices = gateway::DevicesFor(discovery, Transport::kEfa);
  if (devices.empty()) devices = gateway::DevicesFor(discovery, Transport::kVerbs);
  std::vector<int> nodes;
  for (const auto& device : devices) nodes.push_back(device->info().numa_node);
  return nodes;
}

// Gathers what a call that takes memory away must wait for, and what must outlast that wait.
class Removal {
 public:
  // Runs `function(shard, pending)` on the poller.
  template <typename Function>
  Removal& On(ShardThread& thread, Function function) {
    const auto released = latches_.emplace_back(std::make_shared<Latch>());
    thread.Call([&](Shard& shard) {
      const Pending pending = gateway::WhenReleased([released] { released->Open(); });
      if constexpr (std::is_void_v<decltype(function(shard, pending))>) {
        function(shard, pending);
      } else {
        kept_.push_back(function(shard, pending));
      }
    });
    return *this;
  }
  template <typename Function>
  Removal& OnAll(const gateway::ShardSet& shards, Function function) {
    for (const auto& thread : shards.all()) On(*thread, function);
    return *this;
  }

  Node::Withdrawal Finish() {
    return {nullptr, [latches = std::move(latches_), kept = std::move(kept_)](const void*) {
              for (const auto& released : latches) released->Wait();
            }};
  }

 private:
  std::vector<std::shared_ptr<Latch>> latches_;
  std::vector<std::shared_ptr<const void>> kept_;
};

}  // namespace

// Owns the node's parts, in the order in which they need each other.
class Node::Impl {
 public:
  Impl(const NodeOptions& options, const ShardMap& map, gateway::UdpLinks sockets, uint32_t mtu,
       Discovery devices)
      : max_mtu(mtu),
        wants_seal(options.seal_udp),
        spreads_udp(options.pollers != 0),
        listen(sockets.front()->local_address()),
        advertised(Advertised(options.advertise, listen)),
        discovery(std::move(devices)),
        placement(map, NumaNodesOf(discovery)),
        events(advertised, std::bind_front(&Impl::DialByItself, this)),
        shared(events, map, MemlockLimit()),
        shards(shared, advertised, std::move(sockets)),
        ports(discovery, shared.map, shards.socket_pointers(), advertised,
              std::bind_front(&gateway::ShardSet::AddPort, &shards)) {}

  // Whatever may call a shard ends before the shards do.
  ~Impl() {
    ports.Close();
    events.Finish();
    shared.Close();
  }

  void FailDial(FabricId fabric, const RouteAddress& peer, const Status& cause,
                bool refused) const {
    shards.Of(peer.here).Call(
        [&](Shard& shard) { shard.FailDial(Now(), fabric, peer, cause, refused); });
  }

  Spread SpreadOf(FabricId fabric) {
    if (ports.MayUseDevices(fabric)) return Spread::kDevices;
    return spreads_udp ? Spread::kShards : Spread::kFirstShard;
  }

  template <typename Save>
  std::string SaveAll(Save save) const {
    std::vector<std::string> parts;
    shards.CallAll([&](Shard& shard) {
      WEFT_CHECK(shard.phase() == Shard::Phase::kStopped);
      parts.push_back(save(shard));
    });
    return gateway::JoinSavedStates(parts);
  }

  const uint32_t max_mtu;
  const bool wants_seal;
  // Congestion control divides a link among connections, and knows nothing of domains. So their
  // weights would not hold on udp if it were spread unasked.
  const bool spreads_udp;
  const IpPort listen;
  const IpPort advertised;
  const Discovery discovery;
  gateway::Placement placement;
  gateway::Events events;
  gateway::SharedState shared;
  gateway::ShardSet shards;
  gateway::Ports ports;
  std::atomic<size_t> copies = 0;
  JobMutex stopping;
  JobMutex merging;
  gateway::StatsMerger merger;

 private:
  void DialByItself(FabricId fabric, const RouteAddress& peer) const {
    if (peer.gateway == advertised) return shards.ConnectSiblings(fabric, peer);
    FailDial(fabric, peer, {ErrorCode::kPeerUnreachable, "this gateway is not dialling"}, false);
  }
};

Result<std::unique_ptr<Node>> Node::Create(const NodeOptions& options) {
  EnableCheapWakeups();
  WEFT_RETURN_IF_ERROR(StartExecutor());
  WEFT_ASSIGN_OR_RETURN(Discovery discovery,
                        gateway::ChooseDevices(DiscoverRdmaDevices(), options.devices));
  const size_t devices = NumaNodesOf(discovery).size();
  const ShardMap map(
      options.pollers != 0 ? options.pollers : gateway::DefaultShards(devices, UsableCpus()),
      devices);

  UdpLinkOptions link_options{.listen = options.listen};
  if (!options.advertise.is_wildcard()) link_options.advertise = options.advertise;
  if (options.max_mtu != 0) link_options.max_mtu = options.max_mtu;
  WEFT_ASSIGN_OR_RETURN(gateway::UdpLinks sockets, gateway::OpenShardSockets(link_options, map));
  auto impl = std::make_unique<Impl>(options, map, std::move(sockets), link_options.max_mtu,
                                     std::move(discovery));
  WEFT_RETURN_IF_ERROR(impl->shards.Start(options.spin_time, impl->placement));
  const RdmaDevices efa = impl->discovery.OfKind(DeviceKind::kEfa);
  WEFT_RETURN_IF_ERROR(impl->shards.TryAll([&](Shard& shard) {
    shard.peers().WantSeal(options.seal_udp);
    shard.shares().SetLinkRate(options.link_rate);
    return shard.bulk().rails.Open(efa, {});
  }));
  return std::unique_ptr<Node>(new Node(std::move(impl)));
}

Node::Node(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

Node::~Node() {
  Stop(Duration::zero());
  Removal()
      .OnAll(impl_->shards,
             [](Shard& shard, const Pending& pending) { shard.ReleaseDevices(pending); })
      .Finish();
  // Handlers that are still queued may call us, and need `impl_` for that.
  impl_->events.Finish();
}

void Node::Serve() {
  impl_->shards.CallAll([](Shard& shard) { shard.Serve(); });
}

void Node::Stop(Duration flush_time) {
  const std::lock_guard lock(impl_->stopping);
  const Instant deadline = After(Now(), flush_time);
  Removal()
      .OnAll(
          impl_->shards,
          [&](Shard& shard, const Pending& stopped) { shard.Stop(Now(), deadline, [stopped] {}); })
      .Finish();
}

std::string Node::SaveAtomicSessions() {
  return impl_->SaveAll(
      [](Shard& shard) { return shard.bulk().incoming_atomics.sessions().Save(); });
}

Status Node::RestoreAtomicSessions(std::string_view saved) {
  return impl_->shards.TryAll([&](Shard& shard) {
    WEFT_CHECK(shard.phase() == Shard::Phase::kStarting);
    return shard.bulk().incoming_atomics.Restore(saved, shard.peers());
  });
}

std::string Node::SaveUndelivered() {
  return impl_->SaveAll([](Shard& shard) { return shard.deliveries().Save(); });
}

Status Node::RestoreUndelivered(std::string_view saved) {
  return impl_->shards.TryAll([&](Shard& shard) {
    WEFT_CHECK(shard.phase() == Shard::Phase::kStarting);
    return shard.deliveries().Restore(saved);
  });
}

uint32_t Node::transports() const {
  uint32_t bits = TransportBit(Transport::kShm) | TransportBit(Transport::kUdp);
  for (const std::shared_ptr<RdmaDevice>& device : rdma_devices().devices) {
    const bool is_efa = device->info().kind == DeviceKind::kEfa;
    bits |= TransportBit(is_efa ? Transport::kEfa : Transport::kVerbs);
  }
  return bits;
}

const IpPort& Node::listen_address() const { return impl_->listen; }
const IpPort& Node::advertised_address() const { return impl_->advertised; }
bool Node::wants_seal() const { return impl_->wants_seal; }
const Discovery& Node::rdma_devices() const { return impl_->discovery; }
size_t Node::pollers() const { return impl_->shared.map.shards(); }

void Node::OnDialNeeded(std::function<void(FabricId, const RouteAddress& peer)> handler) {
  impl_->events.on_dial_needed.Set(std::move(handler));
}

void Node::OnPeerEvent(std::function<void(const PeerEvent&)> handler) {
  impl_->events.on_peer_event.Set(std::move(handler));
}

void Node::OnEndpointBroken(std::function<void(EndpointId, const std::string& reason)> handler) {
  impl_->events.on_endpoint_broken.Set(std::move(handler));
}

void Node::OnRegionFaulted(std::function<void(RegionKey write_key)> handler) {
  impl_->events.on_region_faulted.Set(std::move(handler));
}

// The shards come first, since they take no port of a fabric that they do not know.
void Node::SetFabric(const FabricConfig& fabric) {
  const auto crowd = std::make_shared<Crowd>();
  impl_->shards.CallAll([&](Shard& shard) { shard.peers().SetFabric(fabric, crowd); });
  impl_->ports.SetFabric(fabric);
}

Node::Withdrawal Node::RemoveFabric(FabricId fabric) {
  impl_->ports.RemoveFabric(fabric);
  const auto remove = [&](Shard& shard, const Pending& pending) {
    shard.RemoveFabric(Now(), fabric, pending);
  };
  return Removal().OnAll(impl_->shards, remove).Finish();
}

void Node::SetShare(const ShareConfig& share) {
  impl_->shards.CallAll([&](Shard& shard) { shard.SetShare(share); });
}

void Node::RemoveShare(FabricId fabric, const std::string& domain) {
  impl_->shards.CallAll([&](Shard& shard) { shard.RemoveShare(fabric, domain); });
}

ShardNumber Node::ChooseShard(FabricId fabric, std::optional<unsigned> numa_node) {
  return impl_->placement.Choose(fabric, numa_node, impl_->SpreadOf(fabric));
}

void Node::ReserveEndpoint(FabricId fabric, EndpointId id) {
  impl_->placement.Add(fabric, id);
  impl_->shards.Of(ShardOf(id)).Call([&](Shard& shard) { shard.uplinks().Reserve(fabric, id); });
}

Status Node::AddEndpoint(EndpointConfig endpoint) {
  if (endpoint.id == gateway::kRegionSource || endpoint.id == gateway::kPushSource ||
      endpoint.uplink == nullptr || endpoint.uplink->size() < UplinkLayout::kMappedBytes) {
    return {ErrorCode::kInvalidArgument, "the endpoint lacks an id or a whole uplink"};
  }
  const FabricId fabric = endpoint.fabric;
  const EndpointId id = endpoint.id;
  std::unique_ptr<gateway::Uplink> refused;  // It is unmapped here, and not on the poller.
  WEFT_RETURN_IF_ERROR(impl_->shards.Of(ShardOf(id)).Call([&](Shard& shard) {
    refused = shard.uplinks().Prepare(std::move(endpoint));
    return shard.AddEndpoint(Now(), refused);
  }));
  impl_->placement.Add(fabric, id);
  return {};
}

Node::Withdrawal Node::RemoveEndpoint(EndpointId id) {
  impl_->placement.Remove(id);
  const auto remove = [&](Shard& shard, const Pending& pending) {
    return shard.RemoveEndpoint(Now(), id, pending);
  };
  return Removal().On(impl_->shards.Of(ShardOf(id)), remove).Finish();
}

void Node::ReserveRegion(FabricId fabric, RegionKey read_key, RegionKey write_key) {
  const RegionConfig config{.fabric = fabric, .read_key = read_key, .write_key = write_key};
  // A key that is being served needs no reservation.
  impl_->shards.CallAll([&](Shard& shard) { shard.regions().Add(config).IgnoreError(); });
}

Status Node::AddRegion(const RegionConfig& region) {
  if (region.read_key == 0 || region.write_key == 0 || region.mapping == nullptr ||
      region.mapping->size() < region.size) {
    return {ErrorCode::kInvalidArgument, "the region lacks a key or a mapping of its size"};
  }
  const auto faulted = std::make_shared<std::atomic<bool>>();
  return impl_->shards.TryAll(
      [&](Shard& shard) { return shard.AddRegion(Now(), region, faulted); });
}

Node::Withdrawal Node::SetRegionReadable(RegionKey write_key, bool readable) {
  const auto set = [&](Shard& shard, const Pending& pending) {
    shard.SetRegionReadable(Now(), write_key, readable, pending);
  };
  return Removal().OnAll(impl_->shards, set).Finish();
}

Node::Withdrawal Node::RemoveRegion(RegionKey write_key) {
  const auto remove = [&](Shard& shard, const Pending& pending) {
    return shard.RemoveRegion(write_key, pending);
  };
  return Removal().OnAll(impl_->shards, remove).Finish();
}

Result<TransportOffers> Node::OfferTransports(FabricId fabric, ShardNumber here) {
  return impl_->ports.Offer(fabric, here);
}

Result<PreparedPaths> Node::PreparePaths(FabricId fabric, const RouteAddress& peer,
                                         TransportOffers& ours, const TransportOffers& theirs) {
  WEFT_ASSIGN_OR_RETURN(gateway::Candidates candidates,
                        impl_->ports.Match(fabric, peer, ours, theirs));
  return std::make_shared<const gateway::Candidates>(std::move(candidates));
}

Result<std::vector<PathProbe>> Node::Probe(const IpPort& peer, const PreparedPaths& paths,
                                           ConnectionId random, Duration limit,
                                           const std::function<void()>& meanwhile) {
  const Instant end = After(Now(), limit);
  const ConnectionId id = WithShards(random, 0, 0);
  ShardThread& thread = impl_->shards.Of(0);
  WEFT_RETURN_IF_ERROR(thread.Call([&](Shard& shard) {
    return shard.peers().AddProbe(
        id, std::make_unique<PathChoice>(*paths, PathChoice::Purpose::kProbe, peer, id, end));
  }));
  if (meanwhile) {
    meanwhile();
  } else {
    const auto all_work = [&](Shard& shard) { return shard.peers().probe(id).all_work(); };
    while (Now() < end && !thread.Call(all_work)) SleepFor(kProbeCheckInterval);
  }
  return thread.Call([&](Shard& shard) { return shard.peers().TakeProbe(id)->Findings(); });
}

void Node::ConcludeProbe(const IpPort& peer, std::vector<PathProbe>& ours,
                         const std::vector<PathProbe>& theirs) {
  PathChoice::Conclude(ours, theirs, peer);
}

Result<HandshakeOffer> Node::OfferHandshake(FabricId fabric, const RouteAddress& peer) {
  return impl_->shards.Of(peer.here).Call(
      [&](Shard& shard) { return shard.OfferHandshake(fabric, peer); });
}

Result<HandshakeAnswer> Node::AnswerHandshake(FabricId fabric, const IpPort& peer,
                                              const HandshakeOffer& offer,
                                              const PreparedPaths& paths) {
  if (peer == impl_->advertised) {
    return Status(ErrorCode::kInvalidArgument, Concat("both gateways advertise ", peer.ToString(),
                                                      "; give each its own with --advertise"));
  }
  if (offer.dialler == 0) return Status(ErrorCode::kInvalidArgument, "the connection id is 0");
  const RouteAddress route = RouteOfDialler(peer, offer.dialler);
  return impl_->shards.Of(route.here).Call([&](Shard& shard) {
    return shard.AnswerHandshake(Now(), fabric, route, offer, paths);
  });
}

void Node::FinishHandshake(FabricId fabric, const RouteAddress& peer, const HandshakeOffer& offer,
                           const HandshakeAnswer& answer, const PreparedPaths& paths) {
  impl_->shards.Of(peer.here).Call(
      [&](Shard& shard) { shard.FinishHandshake(Now(), fabric, peer, offer, answer, paths); });
}

void Node::FailDial(FabricId fabric, const RouteAddress& peer, const Status& cause, bool refused) {
  impl_->FailDial(fabric, peer, cause, refused);
}

// A copy's id holds its shard number, as an endpoint's does.
CopyId Node::Copy(const RegionCopy& copy, std::function<void(Status)> done) {
  gateway::Copies::Done report = [&events = impl_->events,
                                  done = std::move(done)](Status status) mutable {
    // `done` is moved, so that whatever it holds is not released on the poller.
    events.Post([done = std::move(done), status = std::move(status)] { done(status); });
  };
  const size_t shards = impl_->SpreadOf(copy.fabric) == Spread::kFirstShard ? 1 : pollers();
  const ShardNumber number = impl_->shared.map.FirstOf(impl_->copies++ % shards);
  return impl_->shards.Of(number).Call([&](Shard& shard) -> CopyId {
    const Result<PeerGateway*> peer = shard.Reach(copy.fabric, {copy.peer, number, number});
    if (!peer.ok()) {
      report(peer.status());
      return 0;
    }
    return shard.bulk().copies.Transfer(**peer, copy, std::move(report)) * kShardNumbers + number;
  });
}

void Node::CancelCopy(CopyId id) {
  impl_->shards.Of(ShardOf(id)).Call([&](Shard& shard) {
    shard.bulk().copies.Cancel(Now(), id / kShardNumbers);
  });
}

Result<PingReply> Node::Ping(FabricId fabric, const IpPort& peer, Duration timeout) {
  const Instant deadline = After(Now(), timeout);
  ShardThread& thread = impl_->shards.Of(0);
  struct Answer {
    Latch came;
    Result<PingReply> reply = PingReply();
  };
  for (;;) {
    const auto answer = std::make_shared<Answer>();
    const Result<CopyId> id = thread.Call([&](Shard& shard) -> Result<CopyId> {
      WEFT_ASSIGN_OR_RETURN(PeerGateway * gateway, shard.Reach(fabric, {peer}));
      return shard.bulk().pings.Start(Now(), *gateway, [answer](Result<PingReply> reply) {
        answer->reply = std::move(reply);
        answer->came.Open();
      });
    });
    if (!id.ok()) return id.status();
    if (!answer->came.Wait(deadline)) {
      const std::string advice = thread.Call([&](Shard& shard) {
        const RemoteGateway* gateway = shard.peers().FindRemote(fabric, {peer});
        shard.bulk().pings.Cancel(*id);
        return gateway == nullptr ? std::string() : "; " + gateway->Diagnose();
      });
      return Status(
          ErrorCode::kPeerUnreachable,
          Concat("gateway ", peer.ToString(), " did not answer on the dataplane", advice));
    }
    if (answer->reply.status().code() != ErrorCode::kTryAgain) return answer->reply;
  }
}

std::vector<RoundTripSample> Node::SampleRoundTrips() {
  std::vector<RoundTripSample> ended;
  for (const auto& thread : impl_->shards.all()) {
    gateway::RoundTripSampler* sampler = nullptr;
    thread->VisitInSteps(
        [&](Shard & shard) -> auto& {
          sampler = &shard.round_trips();
          return shard.uplinks().all();
        },
        [&](gateway::Uplink& uplink) {
          uplink.CountReceivedRecords();
          sampler->Consider(uplink);
        });
    thread->Call([&](Shard& shard) {
      if (shard.phase() == Shard::Phase::kServing) shard.round_trips().Start(Now());
      std::ranges::move(shard.round_trips().TakeEnded(), std::back_inserter(ended));
    });
  }
  return ended;
}

void Node::AwaitPoll() {
  impl_->shards.CallAll([](Shard& /*shard*/) {});
}

NodeStats Node::GetStats() {
  const std::lock_guard lock(impl_->merging);
  std::vector<NodeStats> parts;
  for (const auto& thread : impl_->shards.all()) parts.push_back(thread->GetStats());
  NodeStats stats = impl_->merger.Merge(std::move(parts), impl_->advertised);
  LinkStats& link = stats.links.front();
  link.name = TransportName(Transport::kUdp);
  link.transport = Transport::kUdp;
  link.address = listen_address().ToString();
  link.max_mtu = impl_->max_mtu;
  for (const UdpLink* socket : impl_->shards.socket_pointers())
    gateway::AddCounters(socket->counters(), link);
  impl_->ports.AddLinkStats(stats.links);
  stats.registered_bytes = impl_->shared.pins.registered_bytes();
  stats.registration_failures = impl_->shared.pins.failures();
  return stats;
}

}  // namespace weft
