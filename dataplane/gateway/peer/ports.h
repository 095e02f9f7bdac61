// Opens the node's RDMA devices for each fabric when it first needs them, and finds the paths to a
// peer that two offers give. Its calls may block, so they are for any thread but the poller.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "dataplane/base/waiting.h"
#include "dataplane/gateway/peer/paths.h"
#include "dataplane/link/udp_link.h"

namespace weft::gateway {

LinkStats StatsOf(const LinkCounters& counters);

class Ports {
 public:
  Ports(const Discovery& discovery, UdpLink& udp, const IpPort& own_address)
      : discovery_(discovery), udp_(udp), own_address_(own_address) {}

  // Neither of these waits for a device.
  void SetFabric(const FabricConfig& config);
  void RemoveFabric(FabricId id);

  // Adds the ports that it offers to `ports`, for the poller to receive on. Fails with kTryAgain
  // while a queue pair is being rebuilt.
  Result<TransportOffers> Offer(FabricId id, std::vector<std::shared_ptr<Port>>& ports);
  // Makes the address handles for each transport that both offer. Where that fails, it notes why
  // in `ours`, so that the peer hears of it.
  Result<Candidates> Match(FabricId id, const IpPort& peer, TransportOffers& ours,
                           const TransportOffers& theirs);

  void AddLinkStats(std::vector<LinkStats>& links);

 private:
  // What one fabric has open on the devices of one transport.
  struct OpenedDevices {
    std::shared_ptr<RdmaFabric> fabric;
    std::vector<std::shared_ptr<Port>> ports;
  };
  struct Fabric {
    FabricConfig config;
    std::map<Transport, OpenedDevices> opened;
    Instant rebuilding_since = kNever;
  };

  RdmaDevices DevicesFor(Transport transport) const;
  std::string WhyNoDevice(Transport transport) const;
  ReceiveQueueShape ReceiveQueueOf(FabricId id);
  OpenedDevices FindOpened(FabricId id, Transport transport);
  Result<OpenedDevices> OpenDevices(FabricId id, Transport transport);
  bool WaitsForRebuild(FabricId id, bool rebuilding);
  Status Connect(FabricId id, const TransportOffer& ours, const TransportOffer& theirs,
                 Candidate& candidate);

  const Discovery& discovery_;
  UdpLink& udp_;
  const IpPort own_address_;
  JobMutex opening_;  // It is held while devices open, and is taken before `mutex_`.
  std::mutex mutex_;
  std::map<FabricId, Fabric> fabrics_;
};

// Keeps the devices that `filter` chooses, and lists the others as unusable.
Result<Discovery> ChooseDevices(Discovery discovery, const DeviceFilter& filter);

}  // namespace weft::gateway
