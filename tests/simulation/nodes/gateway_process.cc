#include "tests/simulation/nodes/gateway_process.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <string>
#include <string_view>
#include <utility>

#include "dataplane/base/executor.h"
#include "dataplane/base/waiting.h"

namespace weft::simulation {
namespace {

constexpr Duration kDialTimeout = seconds(2);

void StartJob(std::function<void()> job) { PostJob(kNodeTenant, JobKind::kSlow, std::move(job)); }

std::unique_ptr<UdpLink> OpenLink(const IpPort& address, uint32_t mtu, Socket& socket) {
  Network::Get().Bind(address, &socket);
  return UdpLink::Open({.listen = address, .max_mtu = mtu}).OrThrow();
}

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

GatewayProcess::GatewayProcess(const IpPort& address, uint32_t mtu, std::deque<EfaDevice>& devices,
                               const RdmaReaderOptions& reading, Directory directory)
    : address_(address),
      directory_(std::move(directory)),
      devices_(devices),
      link_(OpenLink(address, mtu, socket_)),
      ports_(discovery_, *link_, address),
      calls_(UniqueFd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))),
      events_([this](FabricId fabric, const IpPort& peer) {
        StartJob([=, this] { Dial(fabric, peer); });
      }),
      shared_(calls_, events_, jobs_),
      shard_(*link_, address, UniqueFd(epoll_create1(EPOLL_CLOEXEC)), shared_),
      poller_(shard_, calls_) {
  World& world = World::Get();
  events_.on_endpoint_broken.Set([&world](EndpointId /*id*/, const std::string& reason) {
    world.Fail("a gateway gave up on an endpoint: " + reason);
  });
  events_.on_region_faulted.Set([&world](RegionKey /*key*/) { world.Fail("a region faulted"); });
  events_.on_peer_event.Set([this, &world](const PeerEvent& event) {
    constexpr std::string_view kKinds[] = {"up", "down", "failed", "warning"};
    world.Note(Concat("route from ", address_.ToString(), " to ", event.peer.ToString(), " ",
                      kKinds[static_cast<size_t>(event.kind)], " ", TransportName(event.transport),
                      " ", event.cause));
  });
  for (EfaDevice& device : devices_) discovery_.devices.push_back(device.Open());
  shard_.bulk().rails.Open(discovery_.devices, reading).OrThrow();
  socket_.reader = &world.Spawn([this] { poller_.Run({}); });
}

void GatewayProcess::SetFabric(const FabricConfig& fabric) {
  ports_.SetFabric(fabric);
  shard_.peers().SetFabric(fabric);
}

void GatewayProcess::Call(std::function<void()> function) {
  StartJob([this, function = std::move(function)] { calls_.Call(function); });
}

// Its jobs go on until they call the poller. The devices ignore them, so nobody can tell.
void GatewayProcess::End() {
  socket_.reader->dead = true;
  Network::Get().Bind(address_, nullptr);
  for (EfaDevice& device : devices_) device.Close();
}

Result<TransportOffers> GatewayProcess::OfferTransports(FabricId fabric) {
  std::vector<std::shared_ptr<gateway::Port>> ports;
  Result<TransportOffers> offers = ports_.Offer(fabric, ports);
  if (!ports.empty()) calls_.Call([&] { shard_.peers().AddPorts(ports); });
  return offers;
}

PreparedPaths GatewayProcess::PreparePaths(FabricId fabric, const IpPort& peer,
                                           TransportOffers& ours, const TransportOffers& theirs) {
  Result<gateway::Candidates> candidates = ports_.Match(fabric, peer, ours, theirs);
  if (!candidates.ok()) return nullptr;
  return std::make_shared<const gateway::Candidates>(*std::move(candidates));
}

void GatewayProcess::Dial(FabricId fabric, const IpPort& peer) {
  const auto handshake = std::make_shared<Handshake>();
  if (Result<TransportOffers> ours = OfferTransports(fabric); ours.ok()) {
    handshake->diallers_transports = *std::move(ours);
    calls_.Call([&] {
      if (!serving()) return;
      handshake->offer = shard_.OfferHandshake(fabric, peer).OrThrow();
    });
  }
  PreparedPaths paths;
  if (handshake->offer) {
    Network::Get().SendReliably(address_, peer, [=, this] {
      GatewayProcess* callee = directory_(peer);
      if (callee == nullptr || handshake->abandoned) return handshake->returned.Open();
      StartJob([=, this] {
        callee->Answer(fabric, address_, *handshake);
        Network::Get().SendReliably(peer, address_, [handshake] { handshake->returned.Open(); });
      });
    });
    handshake->abandoned = !handshake->returned.Wait(Now() + kDialTimeout);
    if (!handshake->abandoned && handshake->answer) {
      paths =
          PreparePaths(fabric, peer, handshake->diallers_transports, handshake->callees_transports);
    }
  }
  calls_.Call([&] {
    if (!serving()) return;
    if (paths == nullptr) {
      const Status cause(ErrorCode::kPeerUnreachable, "nobody answers");
      return shard_.FailDial(Now(), fabric, peer, cause, /*refused=*/false);
    }
    shard_.FinishHandshake(Now(), fabric, peer, *handshake->offer, *handshake->answer, paths);
  });
}

void GatewayProcess::Answer(FabricId fabric, const IpPort& dialler, Handshake& handshake) {
  Result<TransportOffers> ours = OfferTransports(fabric);
  if (!ours.ok()) return;
  const PreparedPaths paths = PreparePaths(fabric, dialler, *ours, handshake.diallers_transports);
  if (paths == nullptr) return;
  handshake.callees_transports = *std::move(ours);
  calls_.Call([&] {
    if (!serving()) return;
    handshake.answer =
        shard_.AnswerHandshake(Now(), fabric, dialler, *handshake.offer, paths).OrThrow();
  });
}

}  // namespace weft::simulation
