#include "dataplane/gateway/node/events.h"

namespace weft::gateway {

Events::Events(std::function<void(FabricId, const IpPort&)> no_dialler)
    : no_dialler_(std::move(no_dialler)) {}

void Events::Finish() {
  jobs_.AwaitIdle();
  jobs_.Close();
}

void Events::DialNeeded(FabricId fabric, const IpPort& peer) {
  Post([this, fabric, peer] {
    if (!on_dial_needed.Call(fabric, peer)) no_dialler_(fabric, peer);
  });
}

void Events::EndpointBroken(EndpointId id, const std::string& reason) {
  jobs_.Post(kNodeTenant, JobKind::kWithdrawal,
             [this, id, reason] { on_endpoint_broken.Call(id, reason); });
}

void Events::RegionFaulted(RegionKey write_key) {
  jobs_.Post(kNodeTenant, JobKind::kWithdrawal,
             [this, write_key] { on_region_faulted.Call(write_key); });
}

void Events::PeerChanged(PeerEvent event) {
  if (queued_peer_events_ >= kMaxQueued) return;
  ++queued_peer_events_;
  Post([this, event = std::move(event)] {
    --queued_peer_events_;
    on_peer_event.Call(event);
  });
}

void Events::Post(std::function<void()> event) {
  jobs_.PostInOrder(kNodeTenant, JobKind::kQuick, std::move(event));
}

}  // namespace weft::gateway
