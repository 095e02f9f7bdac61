#include "dataplane/gateway/node/events.h"

namespace weft::gateway {

void Events::Finish() {
  jobs_.AwaitIdle();
  jobs_.Close();
}

void Events::DialNeeded(FabricId fabric, const RouteAddress& peer) {
  Post([this, fabric, peer] {
    if (peer.gateway == own_address_ || !on_dial_needed.Call(fabric, peer)) {
      own_dialler_(fabric, peer);
    }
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
    if (!IsEcho(event)) on_peer_event.Call(event);
  });
}

bool Events::IsEcho(const PeerEvent& event) {
  if (event.kind == PeerEvent::Kind::kWarning) return false;
  if (event.peer.gateway == own_address_) return true;
  if (last_news_.size() >= kMaxRemembered) last_news_.clear();
  const auto [entry, is_first] = last_news_.try_emplace({event.fabric, event.peer.gateway}, event);
  PeerEvent& last = entry->second;
  if (!is_first && last.peer != event.peer && last.kind == event.kind &&
      last.transport == event.transport && last.cause == event.cause) {
    return true;
  }
  last = event;
  return false;
}

void Events::Post(std::function<void()> event) {
  jobs_.PostInOrder(kNodeTenant, JobKind::kQuick, std::move(event));
}

}  // namespace weft::gateway
