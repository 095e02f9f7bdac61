#include "tests/simulation/nodes/gateway_process.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <string>
#include <string_view>
#include <utility>

#include "dataplane/base/executor.h"
#include "dataplane/base/waiting.h"

namespace weft::gateway {

// These take the place of the product's. GatewayProcess gives each poller a fiber.
Result<std::unique_ptr<ShardThread>> ShardThread::Start(UdpLink& link, const ShardPlace& place,
                                                        SharedState& shared, Duration /*spin_time*/,
                                                        int /*numa_node*/) {
  return std::unique_ptr<ShardThread>(
      new ShardThread(link, place, shared, UniqueFd(epoll_create1(EPOLL_CLOEXEC)),
                      UniqueFd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))));
}

void ShardThread::Exit() {}

}  // namespace weft::gateway

namespace weft::simulation {
namespace {

using gateway::Shard;

constexpr Duration kDialTimeout = seconds(2);

void StartJob(std::function<void()> job) { PostJob(kNodeTenant, JobKind::kSlow, std::move(job)); }

gateway::UdpLinks OpenSockets(const IpPort& address, uint32_t mtu, SocketGroup& group) {
  Network::Get().Bind(address, &group);
  return gateway::OpenShardSockets({.listen = address, .max_mtu = mtu}, group.map).OrThrow();
}

bool IsServing(const Shard& shard) { return shard.phase() == Shard::Phase::kServing; }

}  // namespace

// What the gRPC call carries, both ways.
struct GatewayProcess::Handshake {
  TransportOffers diallers_transports;
  std::optional<HandshakeOffer> offer;
  TransportOffers callees_transports;
  std::optional<HandshakeAnswer> answer;
  Latch returned;
  bool abandoned = false;
};

GatewayProcess::GatewayProcess(const IpPort& address, uint32_t mtu, size_t shards,
                               std::deque<EfaDevice>& devices, const RdmaReaderOptions& reading,
                               Directory directory)
    : address_(address),
      directory_(std::move(directory)),
      devices_(devices),
      sockets_{gateway::ShardMap(shards, devices.size())},
      events_(address,
              [this](FabricId fabric, const RouteAddress& peer) {
                if (peer.gateway == address_) return shards_.ConnectSiblings(fabric, peer);
                StartJob([=, this] { Dial(fabric, peer); });
              }),
      shared_(events_, sockets_.map),
      shards_(shared_, address, OpenSockets(address, mtu, sockets_)),
      ports_(discovery_, shared_.map, shards_.socket_pointers(), address,
             std::bind_front(&gateway::ShardSet::AddPort, &shards_)) {
  World& world = World::Get();
  events_.on_endpoint_broken.Set([&world](EndpointId /*id*/, const std::string& reason) {
    world.Fail("a gateway gave up on an endpoint: " + reason);
  });
  events_.on_region_faulted.Set([&world](RegionKey /*key*/) { world.Fail("a region faulted"); });
  events_.on_peer_event.Set([this, &world](const PeerEvent& event) {
    constexpr std::string_view kKinds[] = {"up", "down", "failed", "warning"};
    world.Note(Concat("route from ", address_.ToString(), " to ", event.peer.gateway.ToString(),
                      " ", kKinds[static_cast<size_t>(event.kind)], " ",
                      TransportName(event.transport), " ", event.cause));
  });
  for (EfaDevice& device : devices_) discovery_.devices.push_back(device.Open());
  shards_.Start({}, gateway::Placement(sockets_.map, {})).OrThrow();
  for (size_t index = 0; index < shards; ++index) {
    gateway::ShardThread& thread = *shards_.all()[index];
    thread.shard_.bulk().rails.Open(discovery_.devices, reading).OrThrow();
    sockets_.sockets[index].reader = &world.Spawn([&thread] { thread.poller_.Run({}); });
  }
}

Shard& GatewayProcess::shard(ShardNumber number) const { return shards_.Of(number).shard_; }

void GatewayProcess::ForEachShard(const std::function<void(Shard&)>& visit) const {
  for (const auto& thread : shards_.all()) visit(thread->shard_);
}

const PollerStats& GatewayProcess::load() const { return shards_.Of(0).poller_.stats(); }

void GatewayProcess::SetFabric(const FabricConfig& fabric) {
  const auto crowd = std::make_shared<Crowd>();
  ForEachShard([&](Shard& shard) { shard.peers().SetFabric(fabric, crowd); });
  ports_.SetFabric(fabric);
}

void GatewayProcess::Post(std::function<void()> job) {
  jobs_.PostInOrder(kNodeTenant, JobKind::kSlow, std::move(job));
}

// Its jobs go on until they call a poller. The devices ignore them, so nobody can tell.
void GatewayProcess::End() {
  for (const Socket& socket : sockets_.sockets) socket.reader->dead = true;
  Network::Get().Bind(address_, nullptr);
  for (EfaDevice& device : devices_) device.Close();
}

PreparedPaths GatewayProcess::PreparePaths(FabricId fabric, const RouteAddress& peer,
                                           TransportOffers& ours, const TransportOffers& theirs) {
  Result<gateway::Candidates> candidates = ports_.Match(fabric, peer, ours, theirs);
  if (!candidates.ok()) return nullptr;
  return std::make_shared<const gateway::Candidates>(*std::move(candidates));
}

void GatewayProcess::Dial(FabricId fabric, const RouteAddress& peer) {
  const auto handshake = std::make_shared<Handshake>();
  if (Result<TransportOffers> ours = ports_.Offer(fabric, peer.here); ours.ok()) {
    handshake->diallers_transports = *std::move(ours);
    shards_.Of(peer.here).Call([&](Shard& shard) {
      if (!IsServing(shard)) return;
      handshake->offer = shard.OfferHandshake(fabric, peer).OrThrow();
    });
  }
  PreparedPaths paths;
  if (handshake->offer) {
    Network::Get().SendReliably(address_, peer.gateway, [=, this] {
      GatewayProcess* callee = directory_(peer.gateway);
      if (callee == nullptr || handshake->abandoned) return handshake->returned.Open();
      StartJob([=, this] {
        callee->Answer(fabric, {address_, peer.here, peer.there}, *handshake);
        Network::Get().SendReliably(peer.gateway, address_,
                                    [handshake] { handshake->returned.Open(); });
      });
    });
    handshake->abandoned = !handshake->returned.Wait(Now() + kDialTimeout);
    if (!handshake->abandoned && handshake->answer) {
      paths =
          PreparePaths(fabric, peer, handshake->diallers_transports, handshake->callees_transports);
    }
  }
  shards_.Of(peer.here).Call([&](Shard& shard) {
    if (!IsServing(shard)) return;
    if (paths == nullptr) {
      const Status cause(ErrorCode::kPeerUnreachable, "nobody answers");
      return shard.FailDial(Now(), fabric, peer, cause, /*refused=*/false);
    }
    shard.FinishHandshake(Now(), fabric, peer, *handshake->offer, *handshake->answer, paths);
  });
}

void GatewayProcess::Answer(FabricId fabric, const RouteAddress& dialler, Handshake& handshake) {
  Result<TransportOffers> ours = ports_.Offer(fabric, dialler.here);
  if (!ours.ok()) return;
  const PreparedPaths paths = PreparePaths(fabric, dialler, *ours, handshake.diallers_transports);
  if (paths == nullptr) return;
  handshake.callees_transports = *std::move(ours);
  shards_.Of(dialler.here).Call([&](Shard& shard) {
    if (!IsServing(shard)) return;
    handshake.answer =
        shard.AnswerHandshake(Now(), fabric, dialler, *handshake.offer, paths).OrThrow();
  });
}

}  // namespace weft::simulation
