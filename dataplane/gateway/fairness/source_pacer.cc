#include "dataplane/gateway/fairness/source_pacer.h"

#include <algorithm>

namespace weft::gateway {
namespace {

// A peer has at most kMaxPulls by sends, and as many by RDMA read.
constexpr size_t kMaxWishesOfPeer = 2 * kMaxPulls;

void GiveTurn(PeerGateway& peer, RequestId pull, uint64_t bytes) {
  peer.SendSurely(AsBytes(TurnMessage{.request = pull, .length = bytes}));
}

}  // namespace

void SourcePacer::Announce(PeerGateway& peer, bool paces) {
  if (peer.is_local()) return;
  peer.SendSurely(AsBytes(PacingMessage{.paces = paces ? 1U : 0U}));
}

void SourcePacer::OnWanted(PeerGateway& peer, RequestId pull, uint64_t bytes,
                           const SharePtr& domain) {
  Peer& state = peers_[&peer];
  if (const auto known = state.wishes.find(pull); known != state.wishes.end()) {
    Wish& wish = known->second;
    wish.bytes += std::min(bytes, UINT64_MAX - wish.bytes);
    if (bytes == 0) Erase(state, wish);
    return;
  }
  if (bytes == 0) return;
  // The pull of a source that does not exist fails as soon as it goes on.
  if (domain == nullptr || !queue_.Limits(*domain)) return GiveTurn(peer, pull, bytes);
  if (state.wishes.size() >= kMaxWishesOfPeer) return peer.Reconnect("it asks for too many turns");

  Lane& lane = state.lanes.try_emplace(domain.get(), domain).first->second;
  if (!lane.queue_entry.serve) {
    lane.queue_entry.serve = [this, &peer, &lane](Instant /*now*/, uint64_t most) {
      return Serve(peer, lane, most);
    };
  }
  lane.wishes.PushBack(state.wishes[pull] = {.pull = pull, .bytes = bytes, .lane = &lane});
  queue_.Add(lane.queue_entry);
}

uint64_t SourcePacer::Serve(PeerGateway& peer, Lane& lane, uint64_t most) {
  Wish& wish = *lane.wishes.first();
  const uint64_t bytes = std::min(most, wish.bytes);
  GiveTurn(peer, wish.pull, bytes);
  wish.bytes -= bytes;
  lane.bytes_of_first += bytes;
  queue_.Add(lane.queue_entry);
  if (wish.bytes == 0) {
    Erase(peers_.at(&peer), wish);
  } else if (lane.bytes_of_first >= kBytesBeforeNextPull) {
    lane.bytes_of_first = 0;
    lane.wishes.PopFront();
    lane.wishes.PushBack(wish);
  }
  return bytes;
}

void SourcePacer::Erase(Peer& state, Wish& wish) {
  Lane& lane = *wish.lane;
  if (lane.wishes.first() == &wish) lane.bytes_of_first = 0;
  lane.wishes.Remove(wish);
  state.wishes.erase(RequestId{wish.pull});
  if (lane.wishes.empty()) state.lanes.erase(lane.queue_entry.domain().get());
}

}  // namespace weft::gateway
