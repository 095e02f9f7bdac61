#include "dataplane/library/core/send_backlog.h"

namespace weft {
namespace {

// Each of a peer's sends can earn two replies, and this is more than its longest queue can earn.
constexpr size_t kMaxOwedReplies = 3 << 20;

}  // namespace

bool SendBacklog::TryReply(PeerState& peer, RecordKind kind, const Reply& reply, ConstBytes tail) {
  // An endpoint that is closing cannot wait for credit.
  const auto send = close_state_.closing() ? &Channel::TryKeep : &Channel::TrySend;
  if (!(*peer.channel.*send)(kind, Pressure::kStop, AsBytes(reply), tail)) return false;
  if (kind == RecordKind::kDone) peer.request_account.weight_held -= reply.my_id;
  return true;
}

void SendBacklog::SendReply(PeerState& peer, RecordKind kind, const Reply& reply, ConstBytes tail) {
  if (!peer.lost.ok() || (peer.replies.empty() && TryReply(peer, kind, reply, tail))) return;
  if (peer.replies.size() >= kMaxOwedReplies) {
    return peers_.MarkBroken(peer, "it asks for replies and reads none");
  }
  PeerState::OwedReply& owed = peer.replies.Append();
  owed.kind = kind;
  owed.reply = reply;
  owed.tail.assign(tail.begin(), tail.end());
  Add(peer);
}

size_t SendBacklog::SendOwedReplies(PeerState& peer) {
  size_t sent = 0;
  for (; !peer.replies.empty(); peer.replies.PopFront(), ++sent) {
    const PeerState::OwedReply& owed = peer.replies.front();
    if (!TryReply(peer, owed.kind, owed.reply, owed.tail)) break;
  }
  return sent;
}

}  // namespace weft
