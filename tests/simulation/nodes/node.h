// A machine: one gateway process after another, each with the product's pollers. What the service
// does around a poller (attaching, introductions, restarts) is played here.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "dataplane/gateway/node/node_types.h"
#include "dataplane/library/buffers/region_handle.h"
#include "dataplane/library/channel/mailbox.h"
#include "dataplane/link/rdma/rdma_reader.h"
#include "tests/simulation/nodes/efa_device.h"
#include "tests/simulation/nodes/world.h"

namespace weft::simulation {

// What a gateway is given of one program: an endpoint and a region.
struct Tenant {
  Tenant(std::string tenant_name, const IpPort& gateway, FabricId fabric, ShardNumber shard = 0);

  // The region as it is known to those who may not map it.
  std::shared_ptr<const RegionHandle> UnmappedRegion() const;

  const std::string name;
  const EndpointAddress address;
  UniqueFd uplink_fd;
  std::shared_ptr<const Mapping> uplink;
  UniqueFd doorbell;
  UniqueFd gateway_doorbell;
  std::optional<Mailbox> mailbox;
  std::shared_ptr<RegionHandle> region;
  RegionKey read_key = 0;
  std::string domain = "d";

  // Runs when a gateway is killed with what may be the only copy of its records, once it has left.
  std::function<void()> on_lost_with_gateway = [] {};

  bool attached = false;  // To the gateway process that runs now.
  bool left = false;
  bool removed = false;  // No gateway touches its memory any more.
};

class GatewayProcess;

struct NodeOptions {
  FabricConfig fabric;
  uint32_t mtu = 0;
  bool seal = false;
  bool same_domain = false;
  size_t devices = 0;  // Of EFA.
  uint32_t device_depth = 4096;
  RdmaReaderOptions reading;
  // Gives the number of each new gateway process's shards.
  std::function<size_t()> shards = [] { return 1; };
  // Runs in each new gateway process, before it serves.
  std::function<void(GatewayProcess&)> configure = [](GatewayProcess&) {};
};

class Node {
 public:
  // `cluster` holds all nodes, this one too.
  Node(const IpPort& address, NodeOptions options, std::deque<Node>& cluster);

  const IpPort& address() const { return address_; }
  bool serving() const { return process_ != nullptr && !stopping_; }

  void Start();
  // As SIGTERM and SIGKILL. A new process starts after `gap`.
  void Terminate(Duration gap);
  void Kill(Duration gap);

  // Whether a program that ends now leaves its outbox with a gateway.
  bool Keeps(const Tenant& tenant) const { return process_ != nullptr && tenant.attached; }

  // Goes round the shards of the process that runs now.
  ShardNumber NextShard();
  void Admit(Tenant& tenant);
  // Its program has closed its endpoint or died.
  void Dismiss(Tenant& tenant);
  void Introduce(Tenant& from, EndpointId to);

  // Fails the run if the idle poller still holds anything for an operation.
  void Audit() const;
  // Only memory that may stay registered while it is idle still is.
  void RequireOnlyLastingPins() const;
  const PollerStats& load() const;

 private:
  void Exit(Duration patience, Duration gap);
  // Brings the gateway up to date with the tenant, a little later.
  void Reconcile(Tenant& tenant);
  // These two block, so they run as jobs.
  void Remove(GatewayProcess& process, Tenant& tenant) const;
  void Attach(GatewayProcess& process, Tenant& tenant) const;

  const IpPort address_;
  const NodeOptions options_;
  std::deque<Node>& cluster_;
  std::deque<EfaDevice> devices_;
  GatewayProcess* process_ = nullptr;
  bool stopping_ = false;
  size_t placed_ = 0;
  std::string saved_sessions_;
  std::string saved_records_;
  std::vector<Tenant*> departed_;
  std::vector<Tenant*> tenants_;
};

}  // namespace weft::simulation
