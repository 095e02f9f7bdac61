// The engine's sending half.
#include "dataplane/endpoint/engine.h"

#include "dataplane/base/check.h"

namespace weft {
namespace {

// A peer may owe us a reply for each of its sends, and no more.
constexpr size_t kMaxOwedReplies = 2 << 20;
// Lets other peers have their turn during a long message.
constexpr size_t kPiecesPerTurn = 16;

constexpr RecordKind MessageKind(bool tagged) {
  return tagged ? RecordKind::kTaggedMessage : RecordKind::kMessage;
}

constexpr Capabilities Needed(bool tagged) {
  return tagged ? Capabilities::kTagged : Capabilities::kMessages;
}

// A message no longer than its envelope gains nothing by staying behind.
constexpr Pressure ToleratedByWholeMessage(size_t size) {
  return size <= sizeof(Envelope) ? Pressure::kEnvelopesOnly : Pressure::kNone;
}

}  // namespace

Status Engine::Send(Peer to, ConstBytes message, const SendOptions& options) {
  const bool tagged = options.tag.has_value();
  const uint64_t tag = options.tag.value_or(0);
  if (!Includes(usable_, Needed(tagged)) || message.data() == nullptr) [[unlikely]] {
    WEFT_RETURN_IF_ERROR(CheckCall(Needed(tagged), message));
  }
  PeerState* peer = Find(to);
  if (peer == nullptr || !peer->lost.ok()) [[unlikely]] {
    return Refuse(WhyUnusable(to));
  }
  if (!HasSendRoom(peer->unfinished_sends)) return Refuse(send_queue_full_);

  if (message.size() <= kEagerLimit && peer->waiting.empty()) [[likely]] {
    const Pressure tolerated = ToleratedByWholeMessage(message.size());
    // Through `local`, the call is inlined.
    if (peer->local != nullptr
            ? peer->local->TrySend(MessageKind(tagged), tolerated, tag, message)
            : peer->channel->TrySend(MessageKind(tagged), tolerated, tag, message)) {
      Completion& completion = NewCompletion(Operation::kSend, options.context);
      completion.size = completion.message_size = message.size();
      completion.tag = tag;
      completion.peer = to;
      ++unpolled_sends_;
      Count(peer->local != nullptr ? Transport::kShm : peer->channel->transport(), Operation::kSend,
            message.size());
      return {};
    }
  }
  Enqueue(*peer, message, options);
  return {};
}

[[gnu::noinline]] void Engine::Enqueue(PeerState& peer, ConstBytes message,
                                       const SendOptions& options) {
  Op& send = NewOp(Operation::kSend, {const_cast<std::byte*>(message.data()), message.size()},
                   options.context);
  send.stage = Op::Stage::kWaiting;
  send.peer = peer.handle;
  send.tagged = options.tag.has_value();
  send.tag = options.tag.value_or(0);
  send.length = send.message_size = message.size();
  if (message.size() > kEagerLimit) send.region = regions_.Find(message);
  ++peer.unfinished_sends;
  ++unfinished_sends_;

  const bool first = peer.waiting.empty();
  peer.waiting.PushBack(send);
  if (first && !Announce(peer, send)) {
    counters_.stalled_on_peer.Add();
    backlog_.Include(peer);
    // The request for a route should not wait for the program's next poll.
    if (peer.local == nullptr) uplink_.Submit();
  }
  PublishLevels();
}

size_t Engine::AdvanceBacklog() {
  size_t work = 0;
  for (PeerState *peer = backlog_.first(), *next = nullptr; peer != nullptr; peer = next) {
    next = decltype(backlog_)::Next(*peer);
    if (peer->lost.ok()) work += Advance(*peer);
    if (peer->replies.empty() && peer->waiting.empty() && peer->streaming.empty()) {
      backlog_.Remove(*peer);
    }
  }
  // A channel that found no route or credit has left the uplink something to ask.
  return work + (uplink_.HasWork() ? uplink_.Submit() : 0);
}

size_t Engine::Advance(PeerState& peer) {
  size_t work = 0;
  for (; !peer.replies.empty(); peer.replies.PopFront(), ++work) {
    const PeerState::OwedReply& owed = peer.replies.front();
    if (!peer.channel->TrySendStruct(owed.kind, Pressure::kStop, owed.reply)) return work;
  }
  // Envelopes go first, so that their replies travel while the pieces are copied.
  while (!peer.waiting.empty() && Announce(peer, *peer.waiting.first())) ++work;
  for (size_t pieces = 0; pieces < kPiecesPerTurn && !peer.streaming.empty(); ++pieces, ++work) {
    if (!LendNext(peer, *peer.streaming.first())) break;
  }
  return work;
}

bool Engine::Announce(PeerState& peer, Op& send) {
  Channel& channel = *peer.channel;
  const Pressure tolerated = ToleratedByWholeMessage(send.length);
  if (send.length <= kEagerLimit && channel.pressure() <= tolerated) {
    if (!channel.TrySend(MessageKind(send.tagged), tolerated, send.tag, send.buffer)) return false;
    peer.waiting.Remove(send);
    send.transport = channel.transport();
    Succeed(send);
    return true;
  }

  if (channel.pressure() == Pressure::kStop || !channel.HasRoom()) return false;
  const Envelope envelope{.tag = send.tag,
                          .tagged = send.tagged,
                          .size = send.length,
                          .send_id = send.id,
                          .loan = channel.LendInPlace(send, true).value_or(Loan{})};
  // This fails only if the peer has just closed, and then its loss fails the send.
  channel.TrySendStruct(RecordKind::kEnvelope, Pressure::kStop, envelope);
  peer.waiting.Remove(send);
  send.stage = Op::Stage::kAnnounced;
  send.transport = channel.transport();
  send.loans = envelope.loan.key != 0 ? 1 : 0;
  send.announced_key = envelope.loan.key;
  return true;
}

bool Engine::LendNext(PeerState& peer, Op& send) {
  Channel& channel = *peer.channel;
  if (!channel.HasRoom()) return false;
  std::optional<Loan> loan = channel.LendInPlace(send, false);
  if (!loan) loan = channel.LendCopy(send);
  if (!loan) return false;
  send.loans += loan->key != 0 ? 1 : 0;
  if (!channel.TrySendStruct(RecordKind::kPiece, Pressure::kStop, Piece{send.peer_op, *loan})) {
    return false;
  }
  send.announced += loan->length;
  if (send.announced == send.length) {
    peer.streaming.Remove(send);
    Succeed(send);
  }
  return true;
}

void Engine::SendReply(PeerState& peer, RecordKind kind, const Reply& reply) {
  if (!peer.lost.ok()) return;
  if (peer.replies.empty() && peer.channel->TrySendStruct(kind, Pressure::kStop, reply)) return;
  if (peer.replies.size() >= kMaxOwedReplies) {
    OnBrokenProtocol(peer, "it asks for replies and reads none");
    return;
  }
  peer.replies.Append() = {kind, reply};
  backlog_.Include(peer);
}

void Engine::OnReply(PeerState& peer, RecordKind kind, const Reply& reply) {
  Op* op = ops_.Find(reply.your_id);
  if (op == nullptr || op->peer != peer.handle || !op->status.ok()) {
    // Our half failed while the peer was out of reach.
    if (kind == RecordKind::kAccept && closed_.ok()) {
      SendReply(peer, RecordKind::kAbort, {reply.my_id, reply.your_id});
    }
    return;
  }
  if (kind == RecordKind::kAbort) {
    Fail(*op, {ErrorCode::kCancelled, "it gave up on the message"}, false);
    return;
  }

  if (kind == RecordKind::kReturned) {
    if (op->loans == 0 || !peer.channel->Reclaim(*op, reply.value)) {
      OnBrokenProtocol(peer, "it returned what it was not lent");
      return;
    }
    --op->loans;
    op->stage == Op::Stage::kAnnounced ? Succeed(*op) : OnUnpinned(*op);
    return;
  }

  if (op->stage != Op::Stage::kAnnounced || reply.value > op->length) {
    OnBrokenProtocol(peer, "it accepted what was not announced");
    return;
  }
  if (std::exchange(op->loans, 0) != 0) peer.channel->Reclaim(*op, op->announced_key);
  op->peer_op = reply.my_id;
  op->length = reply.value;
  if (op->length == 0) {
    Succeed(*op);
    return;
  }
  op->stage = Op::Stage::kStreaming;
  peer.streaming.PushBack(*op);
  backlog_.Include(peer);
}

}  // namespace weft
