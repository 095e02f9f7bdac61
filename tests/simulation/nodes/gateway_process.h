// One run of weftd: the product's shards on fibers, with their links and devices, and the service's
// part in handshakes.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>

#include "dataplane/gateway/peer/ports.h"
#include "dataplane/gateway/shard/shard_set.h"
#include "tests/simulation/nodes/efa_device.h"
#include "tests/simulation/nodes/network.h"

namespace weft::simulation {

// Never freed: one that is killed may be in mid-pass.
class GatewayProcess {
 public:
  // Returns the process that runs at an address now, or null.
  using Directory = std::function<GatewayProcess*(const IpPort&)>;

  GatewayProcess(const IpPort& address, uint32_t mtu, size_t shards, std::deque<EfaDevice>& devices,
                 const RdmaReaderOptions& reading, Directory directory);

  // These calls block, so they are for jobs.
  const gateway::ShardSet& shards() const { return shards_; }
  // These four are for audits, and for the time before the pollers first run.
  gateway::Shard& shard(ShardNumber number) const;
  void ForEachShard(const std::function<void(gateway::Shard&)>& visit) const;
  const gateway::PinTable& pins() const { return shared_.pins; }
  void SetFabric(const FabricConfig& fabric);
  const PollerStats& load() const;

  // Runs `job` after those before it, and does not wait for that.
  void Post(std::function<void()> job);
  // Stops the pollers wherever they are. The kernel closes the sockets and the devices.
  void End();

 private:
  struct Handshake;

  // These two block, so they run as jobs.
  void Dial(FabricId fabric, const RouteAddress& peer);
  void Answer(FabricId fabric, const RouteAddress& dialler, Handshake& handshake);
  // Null if the handshake must be tried again.
  PreparedPaths PreparePaths(FabricId fabric, const RouteAddress& peer, TransportOffers& ours,
                             const TransportOffers& theirs);

  const IpPort address_;
  const Directory directory_;
  std::deque<EfaDevice>& devices_;
  SocketGroup sockets_;
  Discovery discovery_;
  gateway::Events events_;
  gateway::SharedState shared_;
  gateway::ShardSet shards_;
  gateway::Ports ports_;
  JobGroup jobs_;
};

}  // namespace weft::simulation
