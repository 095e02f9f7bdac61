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
  WaitingSenders(UplinkTable& uplinks, PeerTable& peers, const Instant& now)
      : uplinks_(uplinks), peers_(peers), now_(now) {}

  // The message's source has about `bytes` more for its destination, which is full or has yet to
  // re-attach.
  [[gnu::cold]] void Add(const PeerGateway& peer, const ChannelMessage& message, size_t bytes);

  // Returns the work done.
  size_t Poll() { return now_ < due_ ? 0 : CallSenders(); }
  Instant NextDeadline() const { return due_; }

 private:
  using Sender = std::pair<IpPort, EndpointId>;
  struct Line {
    std::deque<Sender> order;
    std::map<Sender, size_t> bytes;
    Duration pause{};
    Instant due;
  };

  size_t CallSenders();
  size_t Call(FabricId fabric, EndpointId receiver, Line& line);

  UplinkTable& uplinks_;
  PeerTable& peers_;
  const Instant& now_;
  std::map<std::pair<FabricId, EndpointId>, Line> lines_;
  Instant due_ = kNever;
};

}  // namespace weft::gateway
