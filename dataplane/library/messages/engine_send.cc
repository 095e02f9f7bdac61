// The engine's sending half.
#include "dataplane/base/check.h"
#include "dataplane/base/text.h"
#include "dataplane/library/core/engine.h"

namespace weft {
namespace {

// A peer may owe us two replies for each of its sends, and no more.
constexpr size_t kMaxOwedReplies = 3 << 20;
// Lets other peers have their turn during a long message.
constexpr size_t kPiecesPerTurn = 16;
// The first inject to a peer waits this long for their channel, rather than be refused.
constexpr Duration kConnectionPatience = std::chrono::seconds(1);

uint8_t FlagsOf(const Op& send) {
  return (send.tagged ? MessageFlags::kTagged : 0) | (send.has_data ? MessageFlags::kData : 0) |
         (send.level == CompletionLevel::kDelivery ? MessageFlags::kReceipt : 0);
}

}  // namespace

Status Engine::Send(Peer to, const ConstBuffers& message, const SendOptions& options,
                    Counter* trigger) {
  const bool tagged = options.tag.has_value();
  const Result<uint64_t> size = TotalSize(message);
  Status status = CheckCall(Operation::kSend, tagged, options.inject);
  if (status.ok()) status = size.ok() ? CheckInject(options.inject, *size) : size.status();
  if (!status.ok()) return Refuse(std::move(status));
  const Binding& binding = BindingOf(Operation::kSend);
  const bool report = binding.Reports(options.report, options.inject);
  // Nothing but this call's return reports such an inject, so by then it must be safe from the end
  // of this process. One that the program has told to wait completes later, like any other send.
  const bool completes_now = options.inject && !report && trigger == nullptr && !options.fence;
  if (completes_now) {
    AwaitConnection(to);
    // Another thread may have closed the endpoint meanwhile.
    if (status = CheckOpen(); !status.ok()) return Refuse(std::move(status));
  }
  PeerState* peer = Lookup(to);
  if (peer == nullptr || !peer->lost.ok()) return Refuse(WhyUnusable(to));
  if (!HasSendRoom(binding, report, peer->unfinished_sends)) {
    return Refuse(WhyFull(binding, report, send_queue_full_));
  }

  Op& send = NewOp(Operation::kSend, options.context);
  SetPeer(send, peer->handle);
  send.SetBuffers(message);
  send.length = send.message_size = *size;
  send.tagged = tagged;
  send.tag = options.tag.value_or(0);
  send.has_data = options.data.has_value();
  send.data = options.data.value_or(0);
  send.report = report;
  send.inject = options.inject;
  send.fence = options.fence;
  send.level = options.level;
  if (completes_now) return Inject(*peer, send);
  if (send.inject) send.KeepCopy();
  Submit(send, trigger, options.trigger.threshold);
  return {};
}

void Engine::AwaitConnection(Peer to) {
  PeerState* peer = Lookup(to);
  if (peer == nullptr || !peer->lost.ok() || peer->awaited || peer->channel->connected()) return;
  // The outbox needs no route, so there is only reason to wait behind others or after trouble.
  if (peer->local == nullptr && !peer->has_backlog() && peer->trouble.ok()) return;
  peer->awaited = true;
  peer->wanted_until = RoughlyNow() + PeerState::kInterestAfterRefusal;
  own_queue_.WaitUntil(kConnectionPatience, [&] {
    peer = Lookup(to);
    if (peer == nullptr || !peer->lost.ok() || !peer->awaited) return true;
    peer->channel->HasRoom(0);
    if (uplink_.HasWork()) uplink_.Submit();
    return peer->channel->connected();
  });
}

Status Engine::Inject(PeerState& peer, Op& send) {
  const uint64_t id = send.id;
  if (peer.has_backlog()) Advance(peer);
  injecting_ = &send;
  Submit(send, nullptr, 0);
  injecting_ = nullptr;
  if (ops_.Find(id) == nullptr || send.stage >= Op::Stage::kAnnounced) return {};

  Unlist(send, &peer);
  send.silent = true;
  Succeed(send);
  PublishLevels();
  peer.wanted_until = RoughlyNow() + PeerState::kInterestAfterRefusal;
  if (peer.channel->connected() || peer.presence != PeerState::Presence::kDown) {
    return Refuse(no_room_for_inject_);
  }
  return Refuse({peer.trouble.code(), Concat(peer.name, ": ", peer.trouble.message())});
}

void Engine::StartSend(PeerState& peer, Op& send) {
  if (send.length > config_.inline_threshold && !send.NoteSources(regions_)) {
    Fail(send, RegionNotWhole(), false);
    return;
  }
  send.stage = Op::Stage::kWaiting;
  peer.waiting.PushBack(send);
  // Earlier ones too, or a stream that once found the channel full would stand still until it
  // polls.
  while (!peer.waiting.empty() && peer.requests.empty() && Announce(peer, *peer.waiting.first()))
    continue;
  if (!peer.waiting.empty()) Stall(peer);
}

void Engine::Stall(PeerState& peer) {
  if (backlog_.Contains(peer)) return;
  counters_.stalled_on_peer.Add();
  backlog_.PushBack(peer);
}

size_t Engine::AdvanceBacklog() {
  size_t work = 0;
  for (PeerState *peer = backlog_.first(), *next = nullptr; peer != nullptr; peer = next) {
    next = decltype(backlog_)::Next(*peer);
    if (peer->lost.ok()) work += Advance(*peer);
    if (!peer->has_backlog()) backlog_.Remove(*peer);
  }
  // A channel that found no route or credit has left the uplink something to ask.
  return work + (uplink_.HasWork() ? uplink_.Submit() : 0);
}

size_t Engine::EndTransmitted(PeerState& peer) {
  size_t work = 0;
  for (; !peer.transmitting.empty(); ++work) {
    Op& op = *peer.transmitting.first();
    if (!peer.channel->HasPassed(op.mark)) break;
    peer.transmitting.Remove(op);
    Succeed(op);
  }
  return work;
}

size_t Engine::Advance(PeerState& peer) {
  size_t work = EndTransmitted(peer);
  if (peer.told_crowded && !IsCrowded()) {
    peer.told_crowded = false;
    peer.notifications_despite_crowding = 0;
    SendReply(peer, RecordKind::kDone, {});
  }
  for (; !peer.replies.empty(); peer.replies.PopFront(), ++work) {
    const PeerState::OwedReply& owed = peer.replies.front();
    if (!TryReply(peer, owed.kind, owed.reply, owed.tail)) return work;
  }
  // Envelopes and requests go first, so that their replies travel while the pieces are copied.
  for (;; ++work) {
    Op* send = peer.waiting.first();
    Op* request = peer.requests.first();
    // A request may pass a message that is held up, but no message passes a request.
    const bool sends_turn =
        send != nullptr && (request == nullptr || send->serial < request->serial);
    if (sends_turn && Announce(peer, *send)) continue;
    if (request == nullptr || !SendRequest(peer, *request)) break;
  }
  for (size_t pieces = 0; pieces < kPiecesPerTurn && !peer.streaming.empty(); ++pieces, ++work) {
    if (!LendNext(peer, *peer.streaming.first())) break;
  }
  return work;
}

bool Engine::Announce(PeerState& peer, Op& send) {
  Channel& channel = *peer.channel;
  // Whoever injects expects the message to arrive without further polling.
  const size_t limit = send.inject ? kEagerLimit : config_.inline_threshold;
  if (send.length <= limit && channel.pressure() <= ToleratedByWholeMessage(send.length)) {
    return SendWhole(peer, send);
  }

  // An envelope would leave its bytes in this process.
  if (&send == injecting_) return false;
  if (channel.pressure() == Pressure::kStop || !channel.HasRoom(sizeof(Envelope))) return false;
  const Envelope envelope{.tag = send.tag,
                          .data = send.data,
                          .flags = FlagsOf(send),
                          .size = send.length,
                          .send_id = send.id,
                          .loan = channel.LendInPlace(send, true).value_or(Loan{})};
  // This fails only if the peer has just closed, and then its loss fails the send.
  channel.TrySend(RecordKind::kEnvelope, Pressure::kStop, AsBytes(envelope), {});
  peer.waiting.Remove(send);
  send.transport = channel.transport();
  send.awaits_done = send.level == CompletionLevel::kDelivery;
  OnAnnounced(send, envelope.loan);
  return true;
}

bool Engine::SendWhole(PeerState& peer, Op& send) {
  const uint8_t flags = FlagsOf(send);
  uint64_t head[3] = {send.tag};
  size_t words = 1;
  if ((flags & MessageFlags::kData) != 0) head[words++] = send.data;
  if ((flags & MessageFlags::kReceipt) != 0) head[words++] = send.id;
  const ConstBytes head_bytes = std::as_bytes(std::span(head, words));
  // Injects must not keep replies and pieces from their credit, nor pile up for a peer in trouble.
  const bool keep = &send == injecting_ && peer.replies.empty() && peer.streaming.empty() &&
                    (peer.channel->connected() || peer.presence != PeerState::Presence::kDown);
  if (send.scattered) {
    if (!keep && !peer.channel->HasRoom(head_bytes.size() + send.length)) return false;
    send.CopyOut(0, {scratch_.data(), send.length});
  }
  const auto offer = keep ? &Channel::TryKeep : &Channel::TrySend;
  if (!(*peer.channel.*offer)(MessageKind(flags), ToleratedByWholeMessage(send.length), head_bytes,
                              {send.scattered ? scratch_.data() : send.buffer, send.length})) {
    return false;
  }
  peer.waiting.Remove(send);
  send.transport = peer.channel->transport();
  OnSentWhole(peer, send);
  return true;
}

void Engine::OnSentWhole(PeerState& peer, Op& op) {
  op.awaits_done = op.level == CompletionLevel::kDelivery;
  op.mark = peer.channel->Mark();
  if (op.level != CompletionLevel::kTransmit || peer.channel->HasPassed(op.mark)) {
    Succeed(op);
    return;
  }
  op.stage = Op::Stage::kTransmitting;
  peer.transmitting.PushBack(op);
  backlog_.Include(peer);
}

void Engine::OnAnnounced(Op& op, const Loan& loan) {
  op.stage = Op::Stage::kAnnounced;
  op.loans = loan.key != 0 ? 1 : 0;
  op.announced_key = loan.key;
}

bool Engine::LendNext(PeerState& peer, Op& send) {
  Channel& channel = *peer.channel;
  if (!channel.HasRoom(sizeof(Piece))) return false;
  std::optional<Loan> loan = channel.LendInPlace(send, false);
  if (!loan) loan = channel.LendCopy(send);
  if (send.fault != Fault::kNone) {
    Fail(send, FaultStatus(send.fault), false);
    return true;
  }
  if (send.refilled) {
    Fail(send, RegionNotWhole(), true);
    return true;
  }
  if (!loan) return false;
  send.loans += loan->key != 0 ? 1 : 0;
  const Piece piece{send.peer_op, send.id, *loan};
  if (!channel.TrySend(RecordKind::kPiece, Pressure::kStop, AsBytes(piece), {})) return false;
  send.announced += loan->length;
  if (send.announced == send.length) {
    peer.streaming.Remove(send);
    Succeed(send);
  }
  return true;
}

bool Engine::TryReply(PeerState& peer, RecordKind kind, const Reply& reply, ConstBytes tail) {
  // An endpoint that is closing cannot wait for credit.
  const auto offer = closing_.ok() ? &Channel::TrySend : &Channel::TryKeep;
  if (!(*peer.channel.*offer)(kind, Pressure::kStop, AsBytes(reply), tail)) return false;
  if (kind == RecordKind::kDone) peer.weight_held -= reply.my_id;
  return true;
}

void Engine::SendReply(PeerState& peer, RecordKind kind, const Reply& reply, ConstBytes tail) {
  if (!peer.lost.ok() || (peer.replies.empty() && TryReply(peer, kind, reply, tail))) return;
  if (peer.replies.size() >= kMaxOwedReplies) {
    OnBrokenProtocol(peer, "it asks for replies and reads none");
    return;
  }
  PeerState::OwedReply& owed = peer.replies.Append();
  owed.kind = kind;
  owed.reply = reply;
  owed.tail.assign(tail.begin(), tail.end());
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
    Fail(*op,
         op->from_regions && !op->SourcesAreIntact()
             ? RegionNotWhole()
             : Status(ErrorCode::kCancelled, "it gave up on the message"),
         false);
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
