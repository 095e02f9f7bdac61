// What two gateways tell each other to agree on a transport, and what a probe between them finds.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "dataplane/link/rdma/rail_address.h"
#include "weft/types.h"

namespace weft {

// A shard number's messages can take this many devices, so that they survive the loss of one.
inline constexpr size_t kMaxMessageRails = 2;

struct TransportOffer {
  Transport transport = Transport::kUdp;
  // The policy names it or the node has a device for it, so doing without it is a fallback.
  bool expected = true;
  std::string problem;             // Why this gateway cannot use it, and the fix, if it cannot.
  std::vector<RailAddress> links;  // The queue pairs for the messages of one shard number.
  std::vector<RailAddress> rails;  // The queue pair that serves reads on each device.
};

// There is one for each transport that the fabric's policy allows, and the best is first.
using TransportOffers = std::vector<TransportOffer>;

// Whether datagrams got through in one direction.
struct ProbeArrivals {
  bool small = false;
  bool full_size = false;
};

// One path of one transport. A transport that could not be tried has one entry, with a `problem`.
struct PathProbe {
  Transport transport = Transport::kNone;
  uint32_t path = 0;   // It counts from 0 within the transport.
  std::string device;  // The device at our end. It is empty for udp.
  bool expected = true;
  uint32_t full_size_bytes = 0;
  ProbeArrivals outbound;
  ProbeArrivals inbound;
  bool can_read = false;  // Both gateways have what RDMA reads need.
  std::string problem;    // The likely cause and its fix. Empty if everything arrived.
};

}  // namespace weft
