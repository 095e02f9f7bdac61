#include "tests/simulation/nodes/node.h"

#include <unistd.h>

#include <algorithm>

#include "dataplane/base/random.h"
#include "dataplane/base/unix_socket.h"
#include "dataplane/formats/pair_layout.h"
#include "dataplane/gateway/node/saved_state.h"
#include "tests/simulation/nodes/audit.h"
#include "tests/simulation/nodes/gateway_process.h"

namespace weft::simulation {
namespace {

using gateway::Shard;

constexpr uint64_t kRegionBytes = 256 * kMiB;  // Sparse.

}  // namespace

Tenant::Tenant(std::string tenant_name, const IpPort& gateway, FabricId fabric, ShardNumber shard)
    : name(std::move(tenant_name)),
      address{.gateway = gateway, .fabric = fabric, .endpoint = OnShard(RandomId(), shard)},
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

std::shared_ptr<const RegionHandle> Tenant::UnmappedRegion() const {
  auto unmapped = std::make_shared<RegionHandle>();
  unmapped->name = region->name;
  unmapped->gateway = region->gateway;
  unmapped->fabric = region->fabric;
  unmapped->key = region->key;
  unmapped->size = region->size;
  unmapped->access = region->access;
  return unmapped;
}

Node::Node(const IpPort& address, NodeOptions options, std::deque<Node>& cluster)
    : address_(address), options_(std::move(options)), cluster_(cluster) {
  while (devices_.size() < options_.devices) devices_.emplace_back(address_, options_.device_depth);
}

void Node::Start() {
  World::Get().Note(Concat("gateway ", address_.ToString(), " starts"));
  process_ = new GatewayProcess(address_, options_.mtu, options_.shards(), devices_,
                                options_.reading, [this](const IpPort& at) {
                                  return std::ranges::find(cluster_, at, &Node::address)->process_;
                                });
  process_->SetFabric(options_.fabric);
  options_.configure(*process_);
  std::erase_if(tenants_, [](const Tenant* tenant) { return tenant->removed; });
  for (Tenant* tenant : tenants_) {
    const auto [fabric, id] = std::pair(tenant->address.fabric, tenant->address.endpoint);
    process_->shard(ShardOf(id)).uplinks().Reserve(fabric, id);
    const RegionConfig reserved{
        .fabric = fabric, .read_key = tenant->read_key, .write_key = tenant->region->key};
    process_->ForEachShard([&](Shard& shard) { shard.regions().Add(reserved).OrThrow(); });
    Reconcile(*tenant);
  }
  const std::string sessions = std::exchange(saved_sessions_, {});
  const std::string records = std::exchange(saved_records_, {});
  process_->ForEachShard([&](Shard& shard) {
    shard.peers().WantSeal(options_.seal);
    if (!sessions.empty()) shard.bulk().incoming_atomics.Restore(sessions, shard.peers()).OrThrow();
    if (!records.empty()) shard.deliveries().Restore(records).OrThrow();
    shard.Serve();
  });
}

void Node::Terminate(Duration gap) {
  World::Get().Note(Concat("gateway ", address_.ToString(), " gets SIGTERM"));
  stopping_ = true;
  const auto exit = [this, gap] {
    std::vector<std::string> sessions;
    std::vector<std::string> records;
    process_->ForEachShard([&](Shard& shard) {
      sessions.push_back(shard.bulk().incoming_atomics.sessions().Save());
      records.push_back(shard.deliveries().Save());
    });
    saved_sessions_ = gateway::JoinSavedStates(sessions);
    saved_records_ = gateway::JoinSavedStates(records);
    for (const EfaDevice& device : devices_) {
      device.RequireNoPins("as it exits",
                           [](const EfaRegistration& each) { return each.is_abandoned; });
    }
    Exit(options_.fabric.restart_grace, gap);
  };
  const auto release_devices = [this, exit] {
    const gateway::Pending released =
        gateway::WhenReleased([exit] { World::Get().After({}, exit); });
    process_->shards().CallAll([&](Shard& shard) { shard.ReleaseDevices(released); });
  };
  process_->Post([this, release_devices] {
    const Instant deadline = Now() + World::Get().Between(microseconds(100), milliseconds(200));
    const gateway::Pending stopped =
        gateway::WhenReleased([=, this] { process_->Post(release_devices); });
    process_->shards().CallAll([&](Shard& shard) { shard.Stop(Now(), deadline, [stopped] {}); });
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
  std::exchange(process_, nullptr)->End();
  stopping_ = false;
  for (Tenant* tenant : tenants_) {
    if (!std::exchange(tenant->attached, false)) continue;
    tenant->mailbox->SetGatewayDeadline(world.now() + patience);
  }
  world.After(gap, [this] { Start(); });
}

ShardNumber Node::NextShard() { return placed_++ % process_->shards().all().size(); }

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
    if (tenant.removed || process.shard(0).phase() != Shard::Phase::kServing) return;
    tenant.left ? Remove(process, tenant) : Attach(process, tenant);
  };
  World& world = World::Get();
  world.After(world.Between(microseconds(50), milliseconds(30)),
              [reconcile, &process = *process_] { process.Post(reconcile); });
}

void Node::Remove(GatewayProcess& process, Tenant& tenant) const {
  const EndpointId id = tenant.address.endpoint;
  const gateway::Pending pending = gateway::WhenReleased([&tenant] { tenant.removed = true; });
  process.shards().Of(ShardOf(id)).Call([&](Shard& shard) {
    tenant.attached = false;
    shard.RemoveEndpoint(Now(), id, pending);
    tenant.region->memory.Revoke();
  });
  process.shards().CallAll([&](Shard& shard) { shard.RemoveRegion(tenant.region->key, pending); });
}

void Node::Attach(GatewayProcess& process, Tenant& tenant) const {
  if (tenant.attached || process_ != &process) return;
  const RegionConfig region{.fabric = tenant.address.fabric,
                            .domain = tenant.domain,
                            .read_key = tenant.read_key,
                            .write_key = tenant.region->key,
                            .mapping = tenant.region->memory.mapping(),
                            .size = tenant.region->size};
  process.shards().CallAll([&](Shard& shard) { shard.AddRegion(Now(), region).OrThrow(); });
  process.shards().Of(ShardOf(tenant.address.endpoint)).Call([&](Shard& shard) {
    tenant.attached = true;
    tenant.mailbox->SetGatewayDeadline(kNever);
    // The lower bounds have records turned away, and sent again.
    constexpr size_t kHoldingBounds[] = {0, 64 * kKiB, kMaxHeldBytes};
    auto uplink =
        shard.uplinks().Prepare({.fabric = tenant.address.fabric,
                                 .id = tenant.address.endpoint,
                                 .uplink = tenant.uplink,
                                 .doorbell = UniqueFd(dup(tenant.gateway_doorbell.get())),
                                 .domain = tenant.domain,
                                 .max_held_bytes = kHoldingBounds[World::Get().Below(3)]});
    shard.AddEndpoint(Now(), uplink).OrThrow();
  });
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
  constexpr size_t kBytes = PairLayout::kFileBytes;
  const UniqueFd memory = CreateSealedMemory("pair", kBytes).OrThrow();
  // With no attachment's thread to watch doorbells, a pair of any domains has a socket of its own.
  auto sockets = CreateSocketPair().OrThrow();
  const auto post = [&](Tenant& tenant, const Tenant& peer, UniqueFd& socket, size_t side) {
    const auto neighbour = std::make_shared<Neighbour>();
    neighbour->doorbell = PrivateFd(UniqueFd(dup(peer.gateway_doorbell.get())));
    tenant.mailbox->PostPairing({.peer = peer.address.endpoint,
                                 .peer_name = peer.name,
                                 .memory = Mapping::Map(memory.get(), kBytes).OrThrow(),
                                 .socket = PrivateFd(std::move(socket)),
                                 .neighbour = neighbour,
                                 .side = side,
                                 .peers_side = 1 - side,
                                 .same_domain = options_.same_domain});
  };
  post(other, from, sockets.second, 1);
  post(from, other, sockets.first, 0);
}

void Node::Audit() const {
  process_->ForEachShard([this](Shard& shard) { AuditPoller(shard, address_.ToString()); });
  AuditPins(process_->pins(), address_.ToString());
}

const PollerStats& Node::load() const { return process_->load(); }

void Node::RequireOnlyLastingPins() const {
  for (const EfaDevice& device : devices_) {
    device.RequireNoPins("long after its last read", [this](const EfaRegistration& each) {
      return HasLastingPin(process_->pins(), each.addr);
    });
  }
}

}  // namespace weft::simulation
