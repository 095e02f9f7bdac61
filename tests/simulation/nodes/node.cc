#include "tests/simulation/nodes/node.h"

#include <sys/epoll.h>
#include <unistd.h>

#include <algorithm>

#include "dataplane/base/random.h"
#include "dataplane/base/unix_socket.h"
#include "dataplane/formats/pair_layout.h"
#include "dataplane/gateway/shard/poller.h"
#include "tests/simulation/nodes/audit.h"
#include "tests/simulation/nodes/network.h"

namespace weft::simulation {
namespace {

constexpr uint64_t kRegionBytes = 256 * kMiB;  // Sparse.
constexpr Duration kDialTimeout = seconds(2);
constexpr uint8_t kVersion = 1;

using Phase = gateway::Shard::Phase;

}  // namespace

struct GatewayProcess {
  // Runs `function` between two passes of the poller, unless the process ends first.
  void Call(std::function<void()> function) {
    calls.Call(functions.emplace_back(std::move(function)));
    World::Get().Wake(*socket.reader);
  }

  Socket socket;
  std::unique_ptr<UdpLink> link;
  std::deque<std::function<void()>> functions;
  gateway::CallQueue calls{UniqueFd()};
  std::optional<gateway::Events> events;
  JobGroup jobs;
  std::optional<gateway::SharedState> shared;
  std::optional<gateway::Shard> engine;
  std::optional<gateway::Poller> poller;
};

Tenant::Tenant(std::string tenant_name, const IpPort& gateway, FabricId fabric)
    : name(std::move(tenant_name)),
      address{.gateway = gateway, .fabric = fabric, .endpoint = RandomId()},
      uplink_fd(CreateSealedMemory("uplink", UplinkLayout::kFileBytes).OrThrow()),
      uplink(std::make_shared<const Mapping>(
          Mapping::Map(uplink_fd.get(), UplinkLayout::kFileBytes).OrThrow())),
      region(std::make_shared<RegionHandle>()),
      read_key(RandomId()) {
  std::tie(doorbell, gateway_doorbell) = CreateSocketPair().OrThrow();
  mailbox.emplace(gateway_doorbell.get());
  region->name = name + "-region";
  region->gateway = gateway;
  region->fabric = fabric;
  region->key = RandomId();
  region->size = kRegionBytes;
  region->access = Access::kReadWrite;
  region->domain_may_map = true;
  region->fd = PrivateFd(CreateSealedMemory("region", RegionFileSize(kRegionBytes)).OrThrow());
  region->memory = MemoryObject::MapRegion(region->fd.get(), kRegionBytes).OrThrow();
  region->memory.mapping()->At<RegionTrailer>(RegionTrailerOffset(kRegionBytes)).live_key =
      region->key;
}

Node::Node(const IpPort& address, NodeOptions options, std::deque<Node>& cluster)
    : address_(address), options_(std::move(options)), cluster_(cluster) {}

void Node::Start() {
  World& world = World::Get();
  world.Note(Concat("gateway ", address_.ToString(), " starts"));
  GatewayProcess& process = *(process_ = new GatewayProcess);
  Network::Get().Bind(address_, &process.socket);
  process.link = UdpLink::Open({.listen = address_, .max_mtu = options_.mtu}).OrThrow();
  process.events.emplace(
      [this, &process](FabricId fabric, const IpPort& peer) { Dial(process, fabric, peer); });
  gateway::Shard& engine =
      process.engine.emplace(*process.link, address_, UniqueFd(epoll_create1(EPOLL_CLOEXEC)),
                             process.shared.emplace(process.calls, *process.events, process.jobs));
  process.poller.emplace(engine, process.calls);
  process.socket.reader = &world.Spawn([&process] { process.poller->Run({}); });

  engine.peers().WantSeal(options_.seal);
  engine.peers().SetFabric(options_.fabric);
  options_.configure(engine);
  std::erase_if(tenants_, [](const Tenant* tenant) { return tenant->removed; });
  for (Tenant* tenant : tenants_) {
    const FabricId fabric = tenant->address.fabric;
    engine.uplinks().Reserve(fabric, tenant->address.endpoint);
    engine.shared()
        .regions
        .Add({.fabric = fabric, .read_key = tenant->read_key, .write_key = tenant->region->key})
        .OrThrow();
    Reconcile(*tenant);
  }
  if (!saved_sessions_.empty()) {
    engine.bulk()
        .incoming_atomics.Restore(std::exchange(saved_sessions_, {}), engine.peers())
        .OrThrow();
  }
  if (!saved_records_.empty())
    engine.deliveries().Restore(std::exchange(saved_records_, {})).OrThrow();
  engine.Serve();
}

void Node::Terminate(Duration gap) {
  World::Get().Note(Concat("gateway ", address_.ToString(), " gets SIGTERM"));
  stopping_ = true;
  const auto exit = [this, gap] {
    saved_sessions_ = process_->engine->bulk().incoming_atomics.sessions().Save();
    saved_records_ = process_->engine->deliveries().Save();
    Exit(options_.fabric.restart_grace, gap);
  };
  process_->Call([this, exit] {
    World& world = World::Get();
    const Duration flush_time = world.Between(microseconds(100), milliseconds(200));
    process_->engine->Stop(Now(), Now() + flush_time, [this, exit] {
      process_->Call([exit] { World::Get().After({}, exit); });
    });
  });
}

void Node::Kill(Duration gap) {
  World::Get().Note(Concat("gateway ", address_.ToString(), " gets SIGKILL"));
  for (const Tenant* tenant : departed_) tenant->on_lost_with_gateway();
  // It may also have had what the process before it saved of these.
  for (const Tenant* tenant : tenants_) {
    if (!tenant->attached) tenant->on_lost_with_gateway();
  }
  Exit(options_.fabric.peer_timeout, gap);
}

void Node::Exit(Duration patience, Duration gap) {
  World& world = World::Get();
  std::exchange(process_, nullptr)->socket.reader->dead = true;
  stopping_ = false;
  Network::Get().Bind(address_, nullptr);
  for (Tenant* tenant : tenants_) {
    if (!std::exchange(tenant->attached, false)) continue;
    tenant->mailbox->SetGatewayDeadline(world.now() + patience);
  }
  world.After(gap, [this] { Start(); });
}

void Node::Admit(Tenant& tenant) {
  tenants_.push_back(&tenant);
  Reconcile(tenant);
}

void Node::Dismiss(Tenant& tenant) {
  tenant.left = true;
  departed_.push_back(&tenant);
  Reconcile(tenant);
}

void Node::Reconcile(Tenant& tenant) {
  if (!serving()) return;
  const auto reconcile = [this, &tenant, &process = *process_] {
    if (tenant.removed || process.engine->phase() != Phase::kServing) return;
    if (!tenant.left) return Attach(process, tenant);
    const gateway::Pending pending = gateway::WhenReleased([&tenant] { tenant.removed = true; });
    tenant.attached = false;
    process.engine->RemoveEndpoint(Now(), tenant.address.endpoint, pending);
    tenant.region->memory.Revoke();
    process.engine->RemoveRegion(tenant.region->key, pending);
  };
  World& world = World::Get();
  world.After(world.Between(microseconds(50), milliseconds(30)),
              [reconcile, &process = *process_] { process.Call(reconcile); });
}

void Node::Attach(GatewayProcess& process, Tenant& tenant) const {
  if (std::exchange(tenant.attached, true)) return;
  gateway::Shard& engine = *process.engine;
  engine.shared()
      .regions
      .Add({.fabric = tenant.address.fabric,
            .domain = tenant.domain,
            .read_key = tenant.read_key,
            .write_key = tenant.region->key,
            .mapping = tenant.region->memory.mapping(),
            .size = tenant.region->size})
      .OrThrow();
  tenant.mailbox->SetGatewayDeadline(kNever);
  auto uplink = engine.uplinks().Prepare({.fabric = tenant.address.fabric,
                                          .id = tenant.address.endpoint,
                                          .uplink = tenant.uplink,
                                          .doorbell = UniqueFd(dup(tenant.gateway_doorbell.get())),
                                          .domain = tenant.domain});
  engine.AddEndpoint(Now(), uplink).OrThrow();
}

void Node::Introduce(Tenant& from, EndpointId to) {
  // A dead program's mailbox would hold a socket open for ever, which a dead process cannot.
  if (!serving() || !from.attached || from.left) return;
  const auto found = std::ranges::find_if(
      tenants_, [to](const Tenant* tenant) { return tenant->address.endpoint == to; });
  if (found == tenants_.end() || (*found)->removed) {
    return from.mailbox->PostRefusal(to, {ErrorCode::kPeerGone, "no such endpoint"});
  }
  Tenant& other = **found;
  if (!other.attached || other.left) return;
  const UniqueFd memory = CreateSealedMemory("pair", PairLayout::kFileBytes).OrThrow();
  auto sockets = CreateSocketPair().OrThrow();
  const auto post = [&](Tenant& tenant, const Tenant& peer, UniqueFd& socket, size_t side) {
    tenant.mailbox->PostPairing(
        {.peer = peer.address.endpoint,
         .peer_name = peer.name,
         .memory = Mapping::Map(memory.get(), PairLayout::kFileBytes).OrThrow(),
         .socket = PrivateFd(std::move(socket)),
         .side = side,
         .same_domain = options_.same_domain});
  };
  post(other, from, sockets.second, 1);
  post(from, other, sockets.first, 0);
}

void Node::Dial(GatewayProcess& process, FabricId fabric, const IpPort& peer) {
  const auto ended = std::make_shared<bool>(false);
  const auto end = [=, &process](const HandshakeOffer& offer,
                                 const std::optional<HandshakeAnswer>& answer) {
    if (std::exchange(*ended, true)) return;
    process.Call([=, &engine = *process.engine] {
      if (engine.phase() != Phase::kServing) return;
      if (answer)
        return engine.FinishHandshake(Now(), fabric, peer, offer, *answer, kVersion, nullptr);
      engine.FailDial(Now(), fabric, peer, {ErrorCode::kPeerUnreachable, "nobody answers"}, false);
    });
  };
  const auto answer = [=, this](const HandshakeOffer& offer) {
    if (*ended) return;
    GatewayProcess* callee = std::ranges::find(cluster_, peer, &Node::address)->process_;
    if (callee == nullptr) return end(offer, std::nullopt);
    callee->Call([=, this, &engine = *callee->engine] {
      std::optional<HandshakeAnswer> given;
      if (engine.phase() == Phase::kServing) {
        given = engine.AnswerHandshake(Now(), fabric, address_, offer, kVersion, nullptr).OrThrow();
      }
      Network::Get().SendReliably(peer, address_, [=] { end(offer, given); });
    });
  };
  World::Get().After(kDialTimeout, [end] { end({}, std::nullopt); });
  process.Call([=, this, &engine = *process.engine] {
    if (engine.phase() != Phase::kServing) return;
    const HandshakeOffer offer = engine.OfferHandshake(fabric, peer).OrThrow();
    Network::Get().SendReliably(address_, peer, [=] { answer(offer); });
  });
}

void Node::Audit() const { AuditPoller(*process_->engine, address_.ToString()); }

}  // namespace weft::simulation
