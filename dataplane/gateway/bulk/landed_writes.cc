#include "dataplane/gateway/bulk/landed_writes.h"

#include "dataplane/gateway/peer/peer_gateway.h"

namespace weft::gateway {

std::optional<ErrorCode> LandedWrites::ResultOfRepeat(const PeerGateway& peer,
                                                      const EarlyNotice& notice) const {
  if (notice.is_repeat == 0) return std::nullopt;
  const FabricId fabric = peer.fabric().id;
  const Uplink* target = uplinks_.Find(fabric, notice.target);
  if (target == nullptr) {
    return uplinks_.IsReserved(fabric, notice.target) ? ErrorCode::kTryAgain : ErrorCode::kPeerGone;
  }
  const bool told =
      target->layout().notice(notice.writer, notice.id).Names(notice.writer, notice.id);
  return told ? std::optional(ErrorCode::kOk) : std::nullopt;
}

// Only first attempts count, and only those of one connection. If they add up to the whole write,
// then no repeat of any can have begun yet.
void LandedWrites::OnLanded(PeerGateway& peer, const EarlyNotice& notice, uint64_t bytes) {
  if (notice.is_repeat != 0) return;
  Progress& progress = progress_[(notice.writer + notice.id) % progress_.size()];
  if (progress.route != peer.route_id() || progress.writer != notice.writer ||
      progress.id != notice.id) {
    progress = {peer.route_id(), notice.writer, notice.id};
  }
  progress.bytes += bytes;
  if (progress.bytes == notice.length) Tell(peer, notice);
}

void LandedWrites::Tell(PeerGateway& peer, const EarlyNotice& notice) {
  Uplink* target = uplinks_.Find(peer.fabric().id, notice.target);
  const Route* route = target == nullptr ? nullptr : target->routes().Find(peer);
  if (route == nullptr) return;
  NoticeSlot& slot = target->layout().notice(notice.writer, notice.id);
  if (slot.writer.load(std::memory_order_acquire) != 0) return;
  // The slot comes first, since this process may be killed at any point.
  slot.id.store(notice.id, std::memory_order_relaxed);
  slot.writer.store(notice.writer, std::memory_order_release);
  const auto header = [&] { return ChannelHeader{.route = route->id, .peer = notice.writer}; };
  if (!target->Deliver(UplinkKind::kLanded, header, AsBytes(notice))) {
    slot.writer.store(0, std::memory_order_relaxed);
  }
}

}  // namespace weft::gateway
