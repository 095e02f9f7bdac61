// The ways by which datagrams might reach one peer, as a handshake finds them.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "dataplane/gateway/peer/peer_types.h"
#include "dataplane/link/rdma/rdma_fabric.h"
#include "dataplane/transport/transport_resources.h"

namespace weft {
class ReadPeer;
}  // namespace weft

namespace weft::gateway {

// One fabric's queue pair for messages on one device, in one shard.
struct Port {
  FabricId fabric_id = 0;
  Transport transport = Transport::kNone;
  std::shared_ptr<RdmaFabric> fabric;
  size_t rail = 0;
  std::shared_ptr<RdmaLink> link;
  // Only its shard uses these.
  TransportResources resources;
  Instant busy_until;
};

// One of our links, and an address of the peer's on it.
struct Path {
  bool IsEndedBy(const Link& source, const LinkEvent& event) const {
    return link == &source &&
           (event.kind == LinkEvent::Kind::kQueuePairFailed ||
            (event.kind == LinkEvent::Kind::kRouteFailed && event.route == route));
  }

  Link* link = nullptr;
  LinkAddress address;
  std::shared_ptr<Port> port;  // Only a path over RDMA has a port and a route.
  std::shared_ptr<LinkRoute> route;
  uint8_t number = 0;   // Both ends give the path the same number.
  std::string failure;  // What the link reported, once the path takes no more datagrams.
};

// What it takes to read a peer's memory by RDMA.
struct ReadAccess {
  std::shared_ptr<ReadPeer> reads;
  std::string problem;  // Why that is null, though a device here can read.
};

// A transport that both gateways' policies allow.
struct Candidate {
  Transport transport = Transport::kUdp;
  bool expected = true;  // See TransportOffer.
  std::vector<Path> paths;
  std::string problem;  // Why it has no path.
  ReadAccess read_access;
};

struct Candidates {
  // Drops those that `policy` leaves out, as it may have changed since the offer was made.
  void KeepAllowed(const LinkPolicy& policy);
  // Whether a transport ahead of `current` has a path to try. kNone comes after all others.
  bool HasBetterThan(Transport current) const;
  // What is wrong with the transports ahead of `chosen`. Empty if nobody expected any of them.
  std::string Explain(Transport chosen, const IpPort& peer) const;

  std::vector<Candidate> list;  // The best is first, and both ends have the same order.
  std::string mismatch;         // Why the list is empty.
};

// Tells an operator how to mend what most often keeps a transport's datagrams from passing.
std::string AdviceFor(Transport transport, const IpPort& peer);

}  // namespace weft::gateway
