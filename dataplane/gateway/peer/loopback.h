// A shard as a peer of itself, for copies within the node and for endpoints that may not use shared
// memory. It is always up, and hands what is sent back to the observer in the next pass.
#pragma once

#include <cstdint>
#include <optional>

#include "dataplane/gateway/peer/peer_gateway.h"

namespace weft::gateway {

class Loopback final : public PeerGateway {
 public:
  Loopback(PollSchedule& schedule, PeerObserver& observer, const FabricConfig& fabric,
           const RouteAddress& address, RouteId route_id)
      : PeerGateway(schedule, observer, fabric, address, /*is_loopback=*/true) {
    SetRoute(route_id, Transport::kShm, sent_, nullptr);
  }

  // What it sends arrives from the loopback that has its two shard numbers the other way round.
  Loopback* other_end = this;

 private:
  // What the observer sends meanwhile waits for the next pass, so that this one is bounded.
  std::optional<Instant> Poll(Instant now) override {
    sent_.MoveAllTo(delivering_);
    for (; !delivering_.empty(); delivering_.Pop()) {
      observer().OnMessage(*other_end, delivering_.Front().bytes);
    }
    return sent_.empty() ? kNever : now;
  }

  // The gateway's own messages need no bound, as each pass takes them all.
  Backlog sent_{SIZE_MAX};
  RecordQueue delivering_;
};

}  // namespace weft::gateway
