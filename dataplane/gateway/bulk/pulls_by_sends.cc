#include "dataplane/gateway/bulk/pulls_by_sends.h"

#include <algorithm>

namespace weft::gateway {
namespace {

// A slice has no more ranges than this on either side, so that a list of tiny ones cannot keep a
// poller from its other work for long.
constexpr uint64_t kRangesPerSlice = 4096;

}  // namespace

bool PullsBySends::Start(Copy& pull, const CheckedRange& destination) {
  PeerGateway& peer = *pull.peer;
  if (peer.is_on_node() && pull.lists == nullptr) {
    sibling_pulls_.Add({peer.route().here, pull.id()}, {destination.data, pull.length()});
  }
  const bool listed = pull.remote.is_listed != 0;
  bool started = !listed || SendLists(peer, *pull.uplink, pull.id(), pull.lists->source, {});
  if (started && listed && peer.has_backlog()) {
    awaiting_list_.insert(pull.id());
    peer.SendSurely(AsBytes(PingMessage{.request = pull.id()}));
  } else if (started) {
    started = peer.StartPull(pull.id(), pull.remote);
  }
  if (started) {
    pull.method = this;
  } else {
    Release(pull);
  }
  return started;
}

void PullsBySends::OnListArrived(const Copy& pull) {
  if (awaiting_list_.erase(pull.id()) == 0 || pull.peer->StartPull(pull.id(), pull.remote)) return;
  OnPullDone(pull.id(), ErrorCode::kTryAgain);
}

void PullsBySends::Release(const Copy& pull) {
  if (pull.peer->is_on_node()) sibling_pulls_.Remove({pull.peer->route().here, pull.id()});
  if (pull.remote.is_listed != 0) {
    pull.peer->SendSurely(AsBytes(ListDoneMessage{.request = pull.id()}));
  }
}

// Only the poller writes the destination, so it is safe as soon as the pull has left the table.
void PullsBySends::Abort(const Copy& pull, const Pending& /*pending*/) {
  awaiting_list_.erase(pull.id());
  if (pull.peer->up()) pull.peer->CancelPull(pull.id());
  Release(pull);
}

uint64_t PullsBySends::AllowPull(Instant now, RequestId id, uint64_t wanted, uint64_t rest) {
  const Copy* pull = copies_.Find(id);
  if (pull == nullptr) return wanted;
  for (const RangeList* list : {pull->source_list(), pull->destination_list()}) {
    if (list == nullptr) continue;
    wanted = list->BytesInRanges(pull->length() - rest, kRangesPerSlice, wanted);
  }
  return pacer_.Allow(now, AsPacedPull(*pull), wanted, rest);
}

ErrorCode PullsBySends::OnPullData(RequestId id, const PullData& data) {
  const Copy* pull = copies_.Find(id);
  if (pull == nullptr) return ErrorCode::kCancelled;
  const CheckedRange to = ranges_.LocalRange(*pull);
  pacer_.OnSettled(id, data.size);
  if (!to.ok()) return to.error;
  if (pull->destination_list() == nullptr) return regions_.Touch(to, [&] { data.CopyTo(to.data); });
  RangeList::Cursor ranges = pull->DestinationCursor(data.offset);
  return regions_.Touch(to, [&] {
    for (size_t done = 0, from = 0; done < data.size;
         done += data.piece_size, from += data.stride) {
      ranges.Scatter(to.data,
                     {data.first_piece + from, std::min(data.piece_size, data.size - done)});
    }
  });
}

void PullsBySends::OnPullDone(RequestId id, ErrorCode error) {
  const Copy* pull = copies_.Find(id);
  if (pull == nullptr) return;
  Release(*pull);
  owner_.OnPullEnded(id, VettedResult(error));
}

}  // namespace weft::gateway
