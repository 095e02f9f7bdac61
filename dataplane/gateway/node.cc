#include "dataplane/gateway/node.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <optional>
#include <system_error>
#include <thread>

#include "dataplane/base/check.h"
#include "dataplane/base/system_error.h"
#include "dataplane/base/text.h"
#include "dataplane/base/waiting.h"
#include "dataplane/gateway/node/shared_state.h"
#include "dataplane/gateway/peer/ports.h"
#include "dataplane/gateway/shard/poller.h"
#include "dataplane/gateway/shard/shard.h"

namespace weft {

using gateway::PathChoice;
using gateway::PeerGateway;
using gateway::Pending;
using gateway::RemoteGateway;
using gateway::Shard;

namespace {

// A scrape reads only this many peers or endpoints between two passes, so that traffic goes on.
constexpr size_t kStatsPerStep = 128;
// A probe that nobody else drives is asked this often whether all its paths have answered.
constexpr Duration kProbeCheckInterval = std::chrono::milliseconds(5);

IpPort Advertised(IpPort wanted, const IpPort& bound) {
  if (wanted.is_wildcard()) wanted.ip = bound.ip;
  return {.ip = wanted.ip, .port = wanted.port == 0 ? bound.port : wanted.port};
}

}  // namespace

// Owns the node's parts and the poller's thread, and takes calls over to that thread.
class Node::Impl {
 public:
  Impl(const NodeOptions& options, std::unique_ptr<UdpLink> udp, uint32_t mtu, Discovery devices,
       UniqueFd epoll, UniqueFd event_fd)
      : link(std::move(udp)),
        max_mtu(mtu),
        wants_seal(options.seal_udp),
        advertised(Advertised(options.advertise, link->local_address())),
        discovery(std::move(devices)),
        ports(discovery, *link, advertised),
        events([this](FabricId fabric, const IpPort& peer) {
          FailDial(fabric, peer, {ErrorCode::kPeerUnreachable, "this gateway is not dialling"},
                   false);
        }),
        calls_(std::move(event_fd)),
        shared_(calls_, events, jobs_),
        shard_(*link, advertised, std::move(epoll), shared_),
        poller_(shard_, calls_) {
    shard_.peers().WantSeal(options.seal_udp);
    shared_.shares.SetLinkRate(options.link_rate);
  }

  Status StartThread(Duration spin_time) {
    try {
      thread_ = std::thread([this, spin_time] { poller_.Run(spin_time); });
    } catch (const std::system_error& error) {
      return SystemError("cannot start the poller's thread", error.code().value());
    }
    return {};
  }

  ~Impl() {
    if (!thread_.joinable()) return;
    events.Finish();
    jobs_.Close();
    calls_.Call([this] { poller_.Exit(); });
    thread_.join();
  }

  // Runs `function(shard)` on the poller. What it returns is destroyed on the caller's thread.
  template <typename Function>
  auto Call(Function function) -> decltype(function(std::declval<Shard&>())) {
    using Returned = decltype(function(shard_));
    if constexpr (std::is_void_v<Returned>) {
      calls_.Call([&] { function(shard_); });
    } else {
      std::optional<Returned> returned;
      calls_.Call([&] { returned.emplace(function(shard_)); });
      return *std::move(returned);
    }
  }

  // Runs `function(shard, pending)` on the poller. Dropping the result waits until `pending` is
  // released.
  template <typename Function>
  Withdrawal Withdraw(Function function) {
    const auto released = std::make_shared<Latch>();
    std::shared_ptr<const void> kept;  // What it returns outlasts the wait.
    Call([&](Shard& shard) {
      const Pending pending = gateway::WhenReleased([released] { released->Open(); });
      if constexpr (std::is_void_v<decltype(function(shard, pending))>) {
        function(shard, pending);
      } else {
        kept = function(shard, pending);
      }
    });
    return {nullptr, [released, kept](const void*) { released->Wait(); }};
  }

  // Visits the values of an ordered map a few at a time, with polls in between.
  template <typename GetMap, typename Visit>
  void VisitInSteps(GetMap get_map, Visit visit) {
    uint64_t last_key = 0;
    const auto step = [&](Shard& shard) {
      const auto& map = get_map(shard);
      auto at = map.upper_bound(last_key);
      for (size_t count = 0; at != map.end() && count < kStatsPerStep; ++at, ++count) {
        visit(*at->second);
        last_key = at->first;
      }
      return at != map.end();
    };
    while (Call(step)) continue;
  }

  void FailDial(FabricId fabric, const IpPort& address, const Status& cause, bool refused) {
    Call([&](Shard& shard) { shard.FailDial(Now(), fabric, address, cause, refused); });
  }

  void FillStats(NodeStats& stats) {
    Call([&](Shard& shard) {
      poller_.FillStats(stats);
      shard.FillStats(stats);
      stats.links.front().packets_rejected = shard.peers().packets_rejected();
    });
  }

  const std::unique_ptr<UdpLink> link;
  const uint32_t max_mtu;
  const bool wants_seal;
  const IpPort advertised;
  const Discovery discovery;
  gateway::Ports ports;
  gateway::Events events;
  JobMutex stopping;

 private:
  gateway::CallQueue calls_;
  JobGroup jobs_;
  gateway::SharedState shared_;
  Shard shard_;
  gateway::Poller poller_;
  std::thread thread_;
};

Result<std::unique_ptr<Node>> Node::Create(const NodeOptions& options) {
  UdpLinkOptions link_options{.listen = options.listen};
  if (!options.advertise.is_wildcard()) link_options.advertise = options.advertise;
  if (options.max_mtu != 0) link_options.max_mtu = options.max_mtu;
  WEFT_ASSIGN_OR_RETURN(std::unique_ptr<UdpLink> link, UdpLink::Open(link_options));
  UniqueFd epoll(epoll_create1(EPOLL_CLOEXEC));
  if (!epoll.valid()) return SystemError("creating the poller's epoll set");
  UniqueFd event_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!event_fd.valid()) return SystemError("creating the poller's eventfd");
  EnableCheapWakeups();
  WEFT_RETURN_IF_ERROR(StartExecutor());
  WEFT_ASSIGN_OR_RETURN(Discovery discovery,
                        gateway::ChooseDevices(DiscoverRdmaDevices(), options.devices));
  auto impl = std::make_unique<Impl>(options, std::move(link), link_options.max_mtu,
                                     std::move(discovery), std::move(epoll), std::move(event_fd));
  WEFT_RETURN_IF_ERROR(impl->StartThread(options.spin_time));
  std::unique_ptr<Node> node(new Node(std::move(impl)));

  const RdmaDevices& devices = node->rdma_devices().devices;
  if (devices.empty()) return node;
  const RdmaDevices efa = node->rdma_devices().OfKind(DeviceKind::kEfa);
  WEFT_RETURN_IF_ERROR(node->impl_->Call([&](Shard& shard) {
    // The further pollers inherit this thread's CPUs, so it narrows them only afterwards.
    Status opened =
        shard.bulk().rails.Open(efa, {.pollers = options.pollers, .spin = options.spin_time});
    PinThreadToNumaNode((efa.empty() ? devices : efa).front()->info().numa_node);
    return opened;
  }));
  return node;
}

Node::Node(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

Node::~Node() {
  Stop(Duration::zero());
  impl_->Withdraw([](Shard& shard, const Pending& pending) { shard.ReleaseDevices(pending); });
  // Handlers that are still queued may call us, and need `impl_` for that.
  impl_->events.Finish();
}

void Node::Serve() {
  impl_->Call([](Shard& shard) { shard.Serve(); });
}

void Node::Stop(Duration flush_time) {
  const std::lock_guard lock(impl_->stopping);
  const auto stopped = std::make_shared<Latch>();
  impl_->Call([&](Shard& shard) {
    const Instant now = Now();
    shard.Stop(now, After(now, flush_time), [stopped] { stopped->Open(); });
  });
  stopped->Wait();
}

std::string Node::SaveAtomicSessions() {
  return impl_->Call([](Shard& shard) {
    WEFT_CHECK(shard.phase() == Shard::Phase::kStopped);
    return shard.bulk().incoming_atomics.sessions().Save();
  });
}

Status Node::RestoreAtomicSessions(std::string_view saved) {
  return impl_->Call([&](Shard& shard) {
    WEFT_CHECK(shard.phase() == Shard::Phase::kStarting);
    return shard.bulk().incoming_atomics.Restore(saved, shard.peers());
  });
}

std::string Node::SaveUndelivered() {
  return impl_->Call([](Shard& shard) {
    WEFT_CHECK(shard.phase() == Shard::Phase::kStopped);
    return shard.deliveries().Save();
  });
}

Status Node::RestoreUndelivered(std::string_view saved) {
  return impl_->Call([&](Shard& shard) {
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

const IpPort& Node::listen_address() const { return impl_->link->local_address(); }
const IpPort& Node::advertised_address() const { return impl_->advertised; }
bool Node::wants_seal() const { return impl_->wants_seal; }
const Discovery& Node::rdma_devices() const { return impl_->discovery; }

void Node::OnDialNeeded(std::function<void(FabricId, const IpPort& peer)> handler) {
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

void Node::SetFabric(const FabricConfig& fabric) {
  impl_->ports.SetFabric(fabric);
  impl_->Call([&](Shard& shard) { shard.peers().SetFabric(fabric); });
}

Node::Withdrawal Node::RemoveFabric(FabricId fabric) {
  impl_->ports.RemoveFabric(fabric);
  return impl_->Withdraw(
      [&](Shard& shard, const Pending& pending) { shard.RemoveFabric(Now(), fabric, pending); });
}

void Node::SetShare(const ShareConfig& share) {
  impl_->Call([&](Shard& shard) { shard.SetShare(share); });
}

void Node::RemoveShare(FabricId fabric, const std::string& domain) {
  impl_->Call([&](Shard& shard) { shard.RemoveShare(fabric, domain); });
}

void Node::ReserveEndpoint(FabricId fabric, EndpointId id) {
  impl_->Call([&](Shard& shard) { shard.uplinks().Reserve(fabric, id); });
}

Status Node::AddEndpoint(EndpointConfig endpoint) {
  if (endpoint.id == gateway::kRegionSource || endpoint.id == gateway::kPushSource ||
      endpoint.uplink == nullptr || endpoint.uplink->size() < UplinkLayout::kMappedBytes) {
    return {ErrorCode::kInvalidArgument, "the endpoint lacks an id or a whole uplink"};
  }
  std::unique_ptr<gateway::Uplink> refused;  // It is unmapped here, and not on the poller.
  return impl_->Call([&](Shard& shard) {
    refused = shard.uplinks().Prepare(std::move(endpoint));
    return shard.AddEndpoint(Now(), refused);
  });
}

Node::Withdrawal Node::RemoveEndpoint(EndpointId id) {
  return impl_->Withdraw([&](Shard& shard, const Pending& pending) {
    return shard.RemoveEndpoint(Now(), id, pending);
  });
}

void Node::ReserveRegion(FabricId fabric, RegionKey read_key, RegionKey write_key) {
  const RegionConfig config{.fabric = fabric, .read_key = read_key, .write_key = write_key};
  // A key that is being served needs no reservation.
  impl_->Call([&](Shard& shard) { shard.shared().regions.Add(config).IgnoreError(); });
}

Status Node::AddRegion(const RegionConfig& region) {
  if (region.read_key == 0 || region.write_key == 0 || region.mapping == nullptr ||
      region.mapping->size() < region.size) {
    return {ErrorCode::kInvalidArgument, "the region lacks a key or a mapping of its size"};
  }
  return impl_->Call([&](Shard& shard) { return shard.shared().regions.Add(region); });
}

Node::Withdrawal Node::SetRegionReadable(RegionKey write_key, bool readable) {
  return impl_->Withdraw([&](Shard& shard, const Pending& pending) {
    shard.SetRegionReadable(write_key, readable, pending);
  });
}

Node::Withdrawal Node::RemoveRegion(RegionKey write_key) {
  return impl_->Withdraw(
      [&](Shard& shard, const Pending& pending) { return shard.RemoveRegion(write_key, pending); });
}

Result<TransportOffers> Node::OfferTransports(FabricId fabric) {
  std::vector<std::shared_ptr<gateway::Port>> ports;
  Result<TransportOffers> offers = impl_->ports.Offer(fabric, ports);
  if (!ports.empty()) impl_->Call([&](Shard& shard) { shard.peers().AddPorts(ports); });
  return offers;
}

Result<PreparedPaths> Node::PreparePaths(FabricId fabric, const IpPort& peer, TransportOffers& ours,
                                         const TransportOffers& theirs) {
  WEFT_ASSIGN_OR_RETURN(gateway::Candidates candidates,
                        impl_->ports.Match(fabric, peer, ours, theirs));
  return std::make_shared<const gateway::Candidates>(std::move(candidates));
}

Result<std::vector<PathProbe>> Node::Probe(const IpPort& peer, const PreparedPaths& paths,
                                           ConnectionId id, Duration limit,
                                           const std::function<void()>& meanwhile) {
  const Instant end = After(Now(), limit);
  WEFT_RETURN_IF_ERROR(impl_->Call([&](Shard& shard) {
    return shard.peers().AddProbe(
        id, std::make_unique<PathChoice>(*paths, PathChoice::Purpose::kProbe, peer, id, end));
  }));
  if (meanwhile) {
    meanwhile();
  } else {
    const auto all_work = [&](Shard& shard) { return shard.peers().probe(id).all_work(); };
    while (Now() < end && !impl_->Call(all_work)) SleepFor(kProbeCheckInterval);
  }
  return impl_->Call([&](Shard& shard) { return shard.peers().TakeProbe(id)->Findings(); });
}

void Node::ConcludeProbe(const IpPort& peer, std::vector<PathProbe>& ours,
                         const std::vector<PathProbe>& theirs) {
  PathChoice::Conclude(ours, theirs, peer);
}

Result<HandshakeOffer> Node::OfferHandshake(FabricId fabric, const IpPort& peer) {
  return impl_->Call([&](Shard& shard) { return shard.OfferHandshake(fabric, peer); });
}

Result<HandshakeAnswer> Node::AnswerHandshake(FabricId fabric, const IpPort& peer,
                                              const HandshakeOffer& offer,
                                              const PreparedPaths& paths) {
  if (peer == impl_->advertised) {
    return Status(ErrorCode::kInvalidArgument, Concat("both gateways advertise ", peer.ToString(),
                                                      "; give each its own with --advertise"));
  }
  if (offer.dialler == 0) return Status(ErrorCode::kInvalidArgument, "the connection id is 0");
  return impl_->Call(
      [&](Shard& shard) { return shard.AnswerHandshake(Now(), fabric, peer, offer, paths); });
}

void Node::FinishHandshake(FabricId fabric, const IpPort& peer, const HandshakeOffer& offer,
                           const HandshakeAnswer& answer, const PreparedPaths& paths) {
  impl_->Call(
      [&](Shard& shard) { shard.FinishHandshake(Now(), fabric, peer, offer, answer, paths); });
}

void Node::FailDial(FabricId fabric, const IpPort& peer, const Status& cause, bool refused) {
  impl_->FailDial(fabric, peer, cause, refused);
}

CopyId Node::Copy(const RegionCopy& copy, std::function<void(Status)> done) {
  gateway::Copies::Done report = [&events = impl_->events,
                                  done = std::move(done)](Status status) mutable {
    // `done` is moved, so that whatever it holds is not released on the poller.
    events.Post([done = std::move(done), status = std::move(status)] { done(status); });
  };
  return impl_->Call([&](Shard& shard) -> CopyId {
    const Result<PeerGateway*> peer = shard.Reach(copy.fabric, copy.peer);
    if (peer.ok()) return shard.bulk().copies.Transfer(**peer, copy, std::move(report));
    report(peer.status());
    return 0;
  });
}

void Node::CancelCopy(CopyId id) {
  impl_->Call([&](Shard& shard) { shard.bulk().copies.Cancel(Now(), id); });
}

Result<PingReply> Node::Ping(FabricId fabric, const IpPort& peer, Duration timeout) {
  const Instant deadline = After(Now(), timeout);
  struct Answer {
    Latch came;
    Result<PingReply> reply = PingReply();
  };
  for (;;) {
    const auto answer = std::make_shared<Answer>();
    const Result<CopyId> id = impl_->Call([&](Shard& shard) -> Result<CopyId> {
      WEFT_ASSIGN_OR_RETURN(PeerGateway * gateway, shard.Reach(fabric, peer));
      return shard.bulk().pings.Start(Now(), *gateway, [answer](Result<PingReply> reply) {
        answer->reply = std::move(reply);
        answer->came.Open();
      });
    });
    if (!id.ok()) return id.status();
    if (!answer->came.Wait(deadline)) {
      const std::string advice = impl_->Call([&](Shard& shard) {
        const RemoteGateway* gateway = shard.peers().FindRemote(fabric, peer);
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
  gateway::RoundTripSampler* sampler = nullptr;
  impl_->VisitInSteps(
      [&](Shard & shard) -> auto& {
        sampler = &shard.round_trips();
        return shard.uplinks().all();
      },
      [&](gateway::Uplink& uplink) {
        uplink.CountReceivedRecords();
        sampler->Consider(uplink);
      });
  return impl_->Call([](Shard& shard) {
    if (shard.phase() == Shard::Phase::kServing) shard.round_trips().Start(Now());
    return shard.round_trips().TakeEnded();
  });
}

void Node::AwaitPoll() {
  impl_->Call([](Shard& /*shard*/) {});
}

NodeStats Node::GetStats() {
  NodeStats stats;
  LinkStats& link = stats.links.emplace_back(gateway::StatsOf(impl_->link->counters()));
  link.name = TransportName(Transport::kUdp);
  link.transport = Transport::kUdp;
  link.address = listen_address().ToString();
  link.max_mtu = impl_->max_mtu;
  impl_->FillStats(stats);
  impl_->ports.AddLinkStats(stats.links);
  impl_->VisitInSteps(
      [](Shard & shard) -> auto& { return shard.peers().all(); },
      [&](PeerGateway& peer) {
        const RemoteGateway* remote = peer.remote();
        if (remote != nullptr) stats.peers.push_back(remote->stats(Now()));
      });
  impl_->VisitInSteps(
      [](Shard & shard) -> auto& { return shard.uplinks().all(); },
      [&](gateway::Uplink& uplink) {
        uplink.CountReceivedRecords();
        stats.endpoints.push_back(uplink.stats);
      });
  return stats;
}

}  // namespace weft
