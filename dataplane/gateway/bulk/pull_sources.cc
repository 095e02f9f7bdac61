#include "dataplane/gateway/bulk/pull_sources.h"

#include <algorithm>
#include <atomic>

#include "dataplane/transport/connection_types.h"

namespace weft::gateway {

// An honest peer has at most kMaxPulls by sends, and as many by RDMA read.
PullSources::PullSources(UplinkTable& uplinks, CopyTable& copies, RangeResolver& ranges,
                         RegionTable& regions, IncomingLists& lists, BulkStatistics& statistics,
                         FairQueue& sent_queue, const SiblingPulls& sibling_pulls)
    : uplinks_(uplinks),
      copies_(copies),
      ranges_(ranges),
      regions_(regions),
      lists_(lists),
      statistics_(statistics),
      sibling_pulls_(sibling_pulls),
      pacer_(sent_queue, /*most_requests_of_peer=*/2 * kMaxPulls) {}

CheckedRange PullSources::Find(const PeerGateway& peer, const PullSource& source) {
  const auto [owner, key, pull] = source.name;
  if (owner == kPushSource) {
    const Copy* push = copies_.Find(key);
    // A push within the shard leaves by one end of a loopback, and is pulled from the other.
    if (push == nullptr || (push->peer != &peer && !peer.is_loopback()) ||
        push->kind != Copy::Kind::kPush || push->cancelled) {
      return {ErrorCode::kCancelled};
    }
    return ranges_.LocalRange(*push, source.offset, source.length);
  }
  return ranges_.Resolve(peer.fabric().id, {owner, key, source.offset, source.checked_bytes()},
                         Access::kRead);
}

CheckedRange PullSources::Resolve(const PeerGateway& peer, const PullSource& source) {
  const auto [owner, key, pull] = source.name;
  const CheckedRange range = Find(peer, source);
  // A loan that has gone is no refusal, since senders withdraw loans in the ordinary course.
  if (owner == kRegionSource || (owner != kPushSource && IsGrantKey(key))) {
    statistics_.CountRefusedPart(peer, pull, owner, key, source.continues != 0, range.error);
  }
  return range;
}

ErrorCode PullSources::Read(const PeerGateway& peer, const PullSource& source,
                            const PullRoom& room) {
  const auto [owner, key, pull] = source.name;
  PullSource hull = source;
  const RangeList* list = nullptr;
  if (owner == kPushSource) {
    const Copy* push = copies_.Find(key);
    list = push != nullptr ? push->source_list() : nullptr;
  } else if (source.is_listed != 0) {
    const CopyLists* lists = lists_.Find(peer, pull);
    if (lists == nullptr) return ErrorCode::kTryAgain;
    list = &lists->source;
  }
  if (list != nullptr) {
    hull.is_listed = 0;
    hull.length = list->end();
  }
  const CheckedRange from = Resolve(peer, hull);
  if (!from.ok()) return from.error;
  if (list != nullptr && list->size() != source.length) return ErrorCode::kOutOfRange;
  if (peer.is_on_node() && from.region != nullptr &&
      sibling_pulls_.WritesOn({peer.route().there, pull}, {from.data, hull.length})) {
    return ErrorCode::kNotSupported;
  }
  if (room.size == 0) return ErrorCode::kOk;
  const ErrorCode error = Gather(from, list, room);
  if (error != ErrorCode::kOk || owner == kRegionSource || owner == kPushSource ||
      !IsGrantKey(key)) {
    return error;
  }
  // The grant may have expired during the copy, and its owner have written what it does not grant.
  std::atomic_thread_fence(std::memory_order_acquire);
  return Resolve(peer, hull).error;
}

ErrorCode PullSources::Gather(const CheckedRange& from, const RangeList* list,
                              const PullRoom& room) {
  if (list == nullptr) {
    return regions_.Touch(from, [&] { room.Fill(0, from.data + room.offset, room.size); });
  }
  RangeList::Cursor ranges = list->At(room.offset);
  return regions_.Touch(from, [&] {
    for (size_t done = 0, at = 0; done < room.size; done += room.piece_size, at += room.stride) {
      ranges.Gather(from.data,
                    {room.first_piece + at, std::min(room.piece_size, room.size - done)});
    }
  });
}

Uplink* PullSources::OwnerOf(const PeerGateway& peer, const PullSource& source) {
  const auto [owner, key, pull] = source.name;
  if (owner == kRegionSource) return nullptr;
  if (owner != kPushSource) return uplinks_.Find(peer.fabric().id, owner);
  const Copy* push = copies_.Find(key);
  return push == nullptr ? nullptr : push->uplink;
}

void PullSources::CountSent(const PeerGateway& peer, const PullSource& source, uint64_t bytes) {
  Uplink* owner = OwnerOf(peer, source);
  if (owner != nullptr) owner->stats.bytes_sent += bytes;
  if (peer.is_on_node()) return;
  if (owner != nullptr) {
    owner->share()->Count(Direction::kSent, bytes);
  } else if (const SharePtr share = ShareOf(peer, source)) {
    share->Count(Direction::kSent, bytes);
  }
}

SharePtr PullSources::ShareOf(const PeerGateway& peer, const PullSource& source) {
  // The key is checked first, or whoever could name a domain's endpoint could spend its cap.
  const CheckedRange range = Resolve(peer, source);
  if (!range.ok()) return nullptr;
  const Uplink* owner = OwnerOf(peer, source);
  return owner != nullptr ? owner->share() : range.region->share;
}

void PullSources::AnnouncePacing(PeerGateway& peer, bool paces) {
  if (peer.is_loopback()) return;
  peer.SendSurely(AsBytes(PacingMessage{.paces = paces && !peer.is_on_node() ? 1U : 0U}));
}

void PullSources::OnTurnWanted(PeerGateway& peer, const TurnWantedMessage& message) {
  // Only the key matters here, and a list may have more bytes than lie between its ends.
  const PullSource source{.name = {message.endpoint, message.key, message.request},
                          .offset = message.offset};
  const SharePtr share = message.length == 0 ? nullptr : ShareOf(peer, source);
  const auto give_turn = [&peer](RequestId pull, uint64_t bytes) {
    peer.SendSurely(AsBytes(TurnMessage{.request = pull, .length = bytes}));
  };
  if (!pacer_.OnTurnWanted(&peer, message.request, message.length, share, give_turn)) {
    peer.Reconnect("it asks for too many turns");
  }
}

}  // namespace weft::gateway
