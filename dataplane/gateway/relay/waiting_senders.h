// The senders whose records an endpoint had no room for. Those records stay in their senders'
// outboxes, and each sender's gateway is asked for them again, in turn, once there is room.
#pragma once

#include <deque>
#include <map>
#include <utility>

#include "dataplane/gateway/peer/peer_table.h"
#include "dataplane/gateway/relay/uplink_table.h"

namespace weft::gateway {

class WaitingSenders {
 public:
  WaitingSenders(UplinkTable& uplinks, PeerTable& peers) : uplinks_(uplinks), peers_(peers) {}

  // Notes that `source`, at `peer`, has about `bytes` more for `receiver`, which is full or has yet
  // to re-attach.
  [[gnu::cold]] void Add(Instant now, const PeerGateway& peer, EndpointId source,
                         EndpointId receiver, size_t bytes);

  // Returns the work done.
  size_t Poll(Instant now) { return now < due_ ? 0 : CallSenders(now); }
  Instant NextDeadline() const { return due_; }

 private:
  using Sender = std::pair<IpPort, EndpointId>;
  // The senders that wait for one receiver.
  struct Line {
    std::deque<Sender> order;
    std::map<Sender, size_t> bytes;
    Duration pause{};
    Instant due;
  };

  size_t CallSenders(Instant now);
  // Asks as many senders for their records as the receiver has room for, and returns how many.
  size_t Call(FabricId fabric, EndpointId receiver, Line& line);

  UplinkTable& uplinks_;
  PeerTable& peers_;
  std::map<std::pair<FabricId, EndpointId>, Line> lines_;
  Instant due_ = kNever;
};

}  // namespace weft::gateway
