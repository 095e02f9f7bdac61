// The fabrics' shares of the node's RDMA devices, opened on first use, and the paths to a peer that
// two offers give. Its calls block, so they are for any thread but the poller.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "dataplane/base/waiting.h"
#include "dataplane/gateway/peer/peer_types.h"
#include "dataplane/link/rdma/rdma_fabric.h"
#include "dataplane/link/udp_link.h"
#include "dataplane/transport/transport_resources.h"

namespace weft::gateway {

// One fabric's queue pair for messages on one device.
struct Port {
  FabricId fabric_id = 0;
  Transport transport = Transport::kNone;
  std::shared_ptr<RdmaFabric> fabric;
  std::shared_ptr<RdmaLink> link;
  TransportResources resources;  // Only the poller uses it.
};

struct Path {
  bool IsEndedBy(const Link& source, const LinkEvent& event) const {
    return link == &source &&
           (event.kind == LinkEvent::Kind::kQueuePairFailed ||
            (event.kind == LinkEvent::Kind::kRouteFailed && event.route == route));
  }

  Link* link = nullptr;
  LinkAddress address;
  std::shared_ptr<Port> port;  // These two are null for udp.
  std::shared_ptr<LinkRoute> route;
  uint8_t number = 0;   // The same at both ends.
  std::string failure;  // What the link reported, once it takes no more.
};

// A transport that both policies allow.
struct Candidate {
  Transport transport = Transport::kUdp;
  bool expected = true;
  std::vector<Path> paths;
  std::string problem;  // Why it has none.
  std::shared_ptr<ReadPeer> reads;
  std::shared_ptr<RdmaFabric> rdma_fabric;  // It registers the memory for `reads`.
  std::string read_problem;                 // Why there are none, though a device here can read.
};

struct Candidates {
  std::vector<Candidate> list;  // Best first, in the same order at both ends.
  std::string mismatch;         // Why it is empty.
};

class Ports {
 public:
  Ports(const Discovery& discovery, UdpLink& udp, const IpPort& own_address)
      : discovery_(discovery), udp_(udp), own_address_(own_address) {}

  // These two are quick.
  void SetFabric(const FabricConfig& config);
  void RemoveFabric(FabricId id);

  // Adds the ports that it offers to `ports`. kTryAgain while a queue pair is being rebuilt.
  Result<TransportOffers> Offer(FabricId id, std::vector<std::shared_ptr<Port>>& ports);
  // Makes the address handles. Where that fails, it notes why in `ours`.
  Result<Candidates> Match(FabricId id, const IpPort& peer, TransportOffers& ours,
                           const TransportOffers& theirs);

  void AddLinkStats(std::vector<LinkStats>& links);

 private:
  // A fabric's share of the devices of one transport.
  struct Share {
    std::shared_ptr<RdmaFabric> fabric;
    std::vector<std::shared_ptr<Port>> ports;
  };
  struct Fabric {
    FabricConfig config;
    std::map<Transport, Share> shares;
    Instant rebuilding_since = kNever;
  };

  RdmaDevices DevicesFor(Transport transport) const;
  std::string WhyNoDevice(Transport transport) const;
  ReceiveQueueShape ReceiveQueueOf(FabricId id);
  Share FindShare(FabricId id, Transport transport);
  Result<Share> OpenShare(FabricId id, Transport transport);
  bool WaitsForRebuild(FabricId id, bool rebuilding);
  Status Connect(FabricId id, const TransportOffer& ours, const TransportOffer& theirs,
                 Candidate& candidate);

  const Discovery& discovery_;
  UdpLink& udp_;
  const IpPort own_address_;
  JobMutex opening_;  // Held for long, and before `mutex_`.
  std::mutex mutex_;
  std::map<FabricId, Fabric> fabrics_;
};

// The devices that `filter` chooses. The others are listed as unusable.
Result<Discovery> ChooseDevices(Discovery discovery, const DeviceFilter& filter);

}  // namespace weft::gateway
