// One run of weftd: the product's shard on a fiber, with its links and devices, and the service's
// part in handshakes.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>

#include "dataplane/gateway/peer/ports.h"
#include "dataplane/gateway/shard/poller.h"
#include "dataplane/gateway/shard/shard.h"
#include "tests/simulation/nodes/efa_device.h"
#include "tests/simulation/nodes/network.h"

namespace weft::simulation {

// Never freed: one that is killed may be in mid-pass.
class GatewayProcess {
 public:
  // Returns the process that runs at an address now, or null.
  using Directory = std::function<GatewayProcess*(const IpPort&)>;

  GatewayProcess(const IpPort& address, uint32_t mtu, std::deque<EfaDevice>& devices,
                 const RdmaReaderOptions& reading, Directory directory);

  // For use within a Call, and before the poller first runs.
  gateway::Shard& shard() { return shard_; }
  const gateway::Poller& poller() const { return poller_; }
  bool serving() const { return shard_.phase() == gateway::Shard::Phase::kServing; }
  void SetFabric(const FabricConfig& fabric);

  // Runs `function` between two passes of the poller, unless the process ends first. It does not
  // wait for that.
  void Call(std::function<void()> function);
  // Stops the poller wherever it is. The kernel closes the socket and the devices.
  void End();

 private:
  struct Handshake;

  // These three block, so they run as jobs.
  Result<TransportOffers> OfferTransports(FabricId fabric);
  void Dial(FabricId fabric, const IpPort& peer);
  void Answer(FabricId fabric, const IpPort& dialler, Handshake& handshake);
  // Null if the handshake must be tried again.
  PreparedPaths PreparePaths(FabricId fabric, const IpPort& peer, TransportOffers& ours,
                             const TransportOffers& theirs);

  const IpPort address_;
  const Directory directory_;
  std::deque<EfaDevice>& devices_;
  Socket socket_;
  const std::unique_ptr<UdpLink> link_;
  Discovery discovery_;
  gateway::Ports ports_;
  gateway::CallQueue calls_;
  gateway::Events events_;
  JobGroup jobs_;
  gateway::SharedState shared_;
  gateway::Shard shard_;
  gateway::Poller poller_;
};

}  // namespace weft::simulation
