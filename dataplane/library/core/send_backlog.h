#pragma once

#include "dataplane/base/list.h"
#include "dataplane/base/statistic.h"
#include "dataplane/library/core/close_state.h"
#include "dataplane/library/core/peers.h"

namespace weft {

// The peers for which there is more to send than their channels have taken, and the replies that
// are owed to them.
class SendBacklog {
 public:
  // `stalls` counts the times that a send or a request had to wait.
  SendBacklog(Peers& peers, const CloseState& close_state, Statistic& stalls)
      : peers_(peers), close_state_(close_state), stalls_(stalls) {}

  bool empty() const { return list_.empty(); }
  const PeerState* first() const { return list_.first(); }
  void Add(PeerState& peer) { list_.Include(peer); }
  void AddStalled(PeerState& peer) {
    if (list_.Contains(peer)) return;
    stalls_.Add();
    list_.PushBack(peer);
  }
  void Remove(PeerState& peer) { list_.Exclude(peer); }

  // Calls serve(peer) for each live one, and returns the sum of what that returns.
  template <typename Serve>
  size_t ServeEach(Serve serve) {
    size_t work = 0;
    for (PeerState *peer = list_.first(), *next = nullptr; peer != nullptr; peer = next) {
      next = decltype(list_)::Next(*peer);
      if (peer->lost.ok()) work += serve(*peer);
      if (!peer->has_backlog()) list_.Remove(*peer);
    }
    return work;
  }

  // Sends the reply now, or after those that are owed already.
  void SendReply(PeerState& peer, RecordKind kind, const Reply& reply, ConstBytes tail = {});
  // Sends as many as the channel takes, and returns their number.
  size_t SendOwedReplies(PeerState& peer);

 private:
  bool TryReply(PeerState& peer, RecordKind kind, const Reply& reply, ConstBytes tail);

  List<PeerState, &PeerState::backlog_links> list_;
  Peers& peers_;
  const CloseState& close_state_;
  Statistic& stalls_;
};

}  // namespace weft
