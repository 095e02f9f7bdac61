#include "dataplane/library/rma/early_notices.h"

#include <algorithm>

namespace weft {
namespace {

constexpr int kMostOfOnePeer = UplinkLayout::kNotices / 8;

}  // namespace

bool EarlyNotices::HasRoom(const PeerState& peer) const {
  return std::ranges::count(heard_, peer.address.endpoint, &Heard::writer) < kMostOfOnePeer;
}

void EarlyNotices::Add(const PeerState& peer, uint64_t id) {
  heard_.push_back({peer.handle, peer.address.endpoint, id});
}

bool EarlyNotices::Remove(EndpointId writer, uint64_t id) {
  // A gateway that was killed may have filled the slot, and not told us.
  FreeSlot(writer, id);
  bool found = false;
  std::erase_if(heard_, [&](const Heard& heard) {
    if (heard.writer == writer && heard.id == id) return found = true;
    // A peer that is lost sends no more notices.
    const PeerState* peer = peers_.Find(heard.peer);
    if (peer != nullptr && peer->lost.ok()) return false;
    FreeSlot(heard.writer, heard.id);
    return true;
  });
  return found;
}

void EarlyNotices::FreeSlot(EndpointId writer, uint64_t id) const {
  NoticeSlot& slot = layout_.notice(writer, id);
  if (slot.Names(writer, id)) slot.writer.store(0, std::memory_order_release);
}

}  // namespace weft
