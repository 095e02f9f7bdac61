// Opens the node's RDMA devices for each fabric, and finds the paths to a peer that two offers
// give. Its calls may block, so they are for any thread but a poller.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "dataplane/base/job_group.h"
#include "dataplane/base/waiting.h"
#include "dataplane/gateway/peer/fabric_devices.h"
#include "dataplane/link/udp_link.h"

namespace weft::gateway {

void AddCounters(const LinkCounters& counters, LinkStats& stats);

class Ports {
 public:
  // Has the shard with that index receive on a port, if its thread then finds that `wanted`. It may
  // block.
  using Serve = std::function<void(size_t index, const std::shared_ptr<Port>& port,
                                   const std::function<bool()>& wanted)>;

  // `udp` has each shard's socket. The references must outlive it.
  Ports(const Discovery& discovery, const ShardMap& map, std::vector<UdpLink*> udp,
        const IpPort& own_address, Serve serve)
      : discovery_(discovery),
        map_(map),
        udp_(std::move(udp)),
        own_address_(own_address),
        serve_(std::move(serve)) {}

  // Neither of these waits for a device. Those that a fabric may use open in the background.
  void SetFabric(const FabricConfig& config);
  void RemoveFabric(FabricId id);
  // Whether the fabric's policy and the node allow an RDMA transport.
  bool MayUseDevices(FabricId id);
  // Waits for the devices that are opening, and opens no more by itself.
  void Close() { openings_.Close(); }

  // Fails with kTryAgain while a queue pair of that shard number is being rebuilt.
  Result<TransportOffers> Offer(FabricId id, ShardNumber here);
  // Makes the address handles for each transport that both offer. Where that fails, it notes why
  // in `ours`, so that the peer hears of it.
  Result<Candidates> Match(FabricId id, const RouteAddress& peer, TransportOffers& ours,
                           const TransportOffers& theirs);

  void AddLinkStats(std::vector<LinkStats>& links);

 private:
  // A fabric that is removed and set again is another.
  struct Fabric {
    JobMutex opening;  // It is held while devices open, and is taken before the table's mutex.
    FabricConfig config;
    std::map<Transport, std::shared_ptr<const FabricDevices>> opened;
    std::map<ShardNumber, Instant> rebuilding_since;
  };

  std::shared_ptr<Fabric> Find(FabricId id);
  FabricConfig ConfigOf(const Fabric& fabric);
  std::string WhyNoDevice(Transport transport) const;
  Result<std::shared_ptr<const FabricDevices>> Open(Fabric& fabric, Transport transport);
  std::vector<std::shared_ptr<Port>> PortsOf(const FabricDevices& devices, ShardNumber here) const;
  bool WaitsForRebuild(Fabric& fabric, ShardNumber here, bool rebuilding);
  Status Connect(FabricId id, ShardNumber here, const TransportOffer& ours,
                 const TransportOffer& theirs, Candidate& candidate);

  const Discovery& discovery_;
  const ShardMap& map_;
  const std::vector<UdpLink*> udp_;
  const IpPort own_address_;
  const Serve serve_;
  std::mutex mutex_;
  std::map<FabricId, std::shared_ptr<Fabric>> fabrics_;
  JobGroup openings_;
};

// The devices of an RDMA transport.
RdmaDevices DevicesFor(const Discovery& discovery, Transport transport);
// Keeps the devices that `filter` chooses, and lists the others as unusable.
Result<Discovery> ChooseDevices(Discovery discovery, const DeviceFilter& filter);

}  // namespace weft::gateway
