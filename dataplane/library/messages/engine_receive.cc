// The engine's receiving half.
#include <algorithm>

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"
#include "dataplane/library/core/engine.h"

namespace weft {
namespace {

// More than a sender can have lent at once.
constexpr uint32_t kMaxPiecesInFlight = 1024;
// With this many entries unpolled, a multi-receive buffer is released before it is full.
constexpr size_t kMaxEntriesOfMultiReceives = 1 << 20;
constexpr size_t kMaxNameBytes = 256;

std::string Printable(ConstBytes bytes) {
  std::string text(reinterpret_cast<const char*>(bytes.data()),
                   std::min(bytes.size(), kMaxNameBytes));
  std::replace_if(
      text.begin(), text.end(), [](char c) { return c <= ' ' || c > '~'; }, '?');
  return text;
}

bool IsPlainDelivery(const Op& receive, const Arrival& arrival, size_t size) {
  return receive.plain && size <= receive.buffer_size && !arrival.Has(MessageFlags::kReceipt);
}

Status CheckOptions(const Buffers& into, const ReceiveOptions& options) {
  const char* trouble = nullptr;
  if (!options.tag && options.ignore != 0 && options.claim == Claim::kNone) {
    trouble = "a receive with an ignore mask needs a tag";
  } else if (options.min_free != 0 && into.pieces().size() != 1) {
    trouble = "a multi-receive takes one buffer, not a list";
  } else if (options.claim != Claim::kNone &&
             (options.min_free != 0 || options.trigger.counter != nullptr)) {
    trouble = "the receive of a claimed message cannot be a multi-receive or have a trigger";
  }
  return trouble == nullptr ? Status() : Status(ErrorCode::kInvalidArgument, trouble);
}

}  // namespace

Status Engine::Receive(const Buffers& into, const ReceiveOptions& options, Counter* trigger) {
  const Binding& binding = BindingOf(Operation::kReceive);
  const bool report = binding.Reports(options.report, false);
  if (!HasReceiveRoom(report, config_.receive_queue_size)) {
    const Status open = CheckOpen();
    return Refuse(open.ok() ? WhyFull(binding, report, receive_queue_full_) : open);
  }

  Op& receive = NewOp(Operation::kReceive, options.context);
  receive.tagged = options.tag.has_value();
  receive.tag = options.tag.value_or(0);
  receive.ignore = options.ignore;
  receive.report = report;
  Unexpected* claimed = nullptr;
  const auto check = [&]() -> Status {
    WEFT_RETURN_IF_ERROR(CheckOpen());
    if (options.claim != Claim::kNone) {
      WEFT_ASSIGN_OR_RETURN(claimed, FindClaim(options.claim));
      receive.tagged = claimed->arrival.Has(MessageFlags::kTagged);
    }
    WEFT_RETURN_IF_ERROR(CheckCall(Operation::kReceive, receive.tagged, false));
    WEFT_RETURN_IF_ERROR(TotalSize(into).status());
    WEFT_RETURN_IF_ERROR(CheckOptions(into, options));
    if (claimed != nullptr || options.from == kAnyPeer) return {};
    const PeerState* peer = Lookup(options.from);
    receive.peer = peer != nullptr ? peer->handle : options.from;
    // What a lost peer sent can still be received.
    const bool has_message = matchers_[receive.tagged].FindMessage(receive) != nullptr;
    return has_message ? Status() : CheckAlive(options.from);
  };
  if (Status status = check(); !status.ok()) {
    ops_.Release(receive);
    return Refuse(std::move(status));
  }

  ++unfinished_receives_;
  if (PeerState* peer = Find(receive.peer)) ++peer->unfinished_receives;
  receive.SetBuffers(into);
  receive.multi = options.min_free != 0;
  receive.min_free = options.min_free;
  receive.plain = !receive.multi && !receive.scattered && trigger == nullptr && claimed == nullptr;
  if (claimed == nullptr) {
    Submit(receive, trigger, options.trigger.threshold);
  } else {
    claims_.erase(options.claim);
    Consume(receive, *claimed);
  }
  return {};
}

void Engine::Post(Op& receive) {
  Matcher& matcher = matchers_[receive.tagged];
  receive.stage = Op::Stage::kPosted;
  matcher.AddReceive(receive);
  const uint64_t id = receive.id;
  while (Unexpected* message = matcher.FindMessage(receive)) {
    matcher.RemoveMessage(*message);
    if (!receive.multi) matcher.RemoveReceive(receive);
    Consume(receive, *message);
    if (receive.id != id || receive.stage != Op::Stage::kPosted) return;
  }
  if (receive.peer == kAnyPeer) return;
  if (Status alive = CheckAlive(receive.peer); !alive.ok()) {
    Fail(receive, alive, false);
  } else {
    Find(receive.peer)->channel->Watch();
  }
}

[[gnu::noinline]] bool Engine::Dispatch(PeerState& peer, Transport transport, RecordKind kind,
                                        ConstBytes record) {
  if (!peer.lost.ok()) [[unlikely]] {
    return false;
  }
  const auto flags = static_cast<uint8_t>(static_cast<uint8_t>(kind) & MessageFlags::kAll);
  if (kind != MessageKind(flags)) {
    const bool had_receives = matchers_[0].has_receives() || matchers_[1].has_receives();
    if (!OnControlRecord(peer, kind, record)) {
      OnBrokenProtocol(peer, Concat("a record of kind ", static_cast<int>(kind), " is malformed"));
    }
    return !had_receives || matchers_[0].has_receives() || matchers_[1].has_receives();
  }
  const bool tagged = (flags & MessageFlags::kTagged) != 0;
  uint64_t tag = 0;
  uint64_t data = 0;
  uint64_t send_id = 0;
  const bool sound = Take(record, tag) && (tagged || tag == 0) &&
                     ((flags & MessageFlags::kData) == 0 || Take(record, data)) &&
                     ((flags & MessageFlags::kReceipt) == 0 || Take(record, send_id));
  if (!sound || record.size() > kEagerLimit) [[unlikely]] {
    OnBrokenProtocol(peer, "a message is malformed");
    return false;
  }
  const auto arrival = [&] { return Arrival{tag, data, send_id, peer.handle, flags, transport}; };
  Matcher& matcher = matchers_[tagged];
  Op* receive = matcher.TakeReceive(peer.handle, tag);
  if (receive == nullptr) {
    Hold(peer, arrival(), false, record);
    return true;
  }
  if (IsPlainDelivery(*receive, arrival(), record.size())) [[likely]] {
    DeliverPlainly(*receive, peer, arrival(), record);
  } else {
    Deliver(*receive, arrival(), record);
  }
  return matcher.has_receives();
}

// False if the record is malformed.
[[gnu::noinline]] bool Engine::OnControlRecord(PeerState& peer, RecordKind kind,
                                               ConstBytes record) {
  const auto with = [&]<typename T>(T head, auto handle) {
    if (!Take(record, head)) return false;
    handle(head);
    return true;
  };
  switch (kind) {
    case RecordKind::kEnvelope:
      return with(Envelope(), [&](const Envelope& envelope) { OnEnvelope(peer, envelope); });
    case RecordKind::kPiece:
      return with(Piece(), [&](const Piece& piece) { OnPiece(peer, piece); });
    case RecordKind::kAccept:
    case RecordKind::kReturned:
    case RecordKind::kAbort:
      return with(Reply(), [&](const Reply& reply) { OnReply(peer, kind, reply); });
    case RecordKind::kDone:
      return with(Reply(), [&](const Reply& reply) { OnDone(peer, reply, record); });
    case RecordKind::kConnect:
    case RecordKind::kQueued:
    case RecordKind::kRejected:
    case RecordKind::kAccepted:
    case RecordKind::kConfirmed:
      return record.size() <= sizeof(Reply) + kMaxConnectionData &&
             with(Reply(),
                  [&](const Reply& reply) { OnConnectionRecord(peer, kind, reply, record); });
    case RecordKind::kRanges: {
      uint64_t id = 0;
      return Take(record, id) && OnRanges(peer, id, kRangesPerRecord, record);
    }
    case RecordKind::kRequest: {
      Request request;
      return Take(record, request) && OnRequest(peer, request, record);
    }
    case RecordKind::kName: {
      uint64_t version = 0;
      if (peer.local != nullptr || !Take(record, version) || version == 0) return false;
      // A name that the gateways resolved is worth more than the peer's own word.
      if (peer.resolved) return true;
      const IpPort& gateway = peer.address.gateway;
      peer.name =
          (gateway == config_.address.gateway ? "" : gateway.ToString() + "/") + Printable(record);
      return true;
    }
    default:
      return false;
  }
}

void Engine::OnEnvelope(PeerState& peer, const Envelope& envelope) {
  const Arrival arrival{envelope.tag,
                        envelope.data,
                        envelope.send_id,
                        peer.handle,
                        static_cast<uint8_t>(envelope.flags),
                        peer.channel->transport()};
  const bool tagged = arrival.Has(MessageFlags::kTagged);
  if ((!tagged && envelope.tag != 0) ||
      (envelope.loan.key != 0 && envelope.loan.length != envelope.size)) {
    OnBrokenProtocol(peer, "an envelope is malformed");
  } else if (Op* receive = matchers_[tagged].TakeReceive(peer.handle, envelope.tag)) {
    Rendezvous(*receive, arrival, envelope);
  } else {
    Hold(peer, arrival, true, AsBytes(envelope));
  }
}

Op& Engine::Carve(Op& multi, uint64_t size) {
  Op& part = NewOp(Operation::kReceive, multi.context);
  part.tagged = multi.tagged;
  part.report = multi.report;
  part.parent = &multi;
  part.buffer = multi.buffer + multi.moved;
  part.buffer_size = std::min(size, multi.buffer_size - multi.moved);
  multi.moved += part.buffer_size;
  ++multi.parts;
  const Queue* queue = BindingOf(Operation::kReceive).queue;
  if (multi.buffer_size - multi.moved < multi.min_free ||
      (queue != nullptr && queue->size() >= kMaxEntriesOfMultiReceives)) {
    matchers_[multi.tagged].RemoveReceive(multi);
    multi.stage = Op::Stage::kEnding;
  }
  return part;
}

// The operation that takes a message of `size` bytes: `matched`, or a part of it.
Op& Engine::Meet(Op& matched, const Arrival& arrival, uint64_t size) {
  Op& receive = matched.multi ? Carve(matched, size) : matched;
  SetPeer(receive, arrival.peer);
  receive.stage = Op::Stage::kMoving;
  receive.tag = arrival.tag;
  receive.data = arrival.data;
  receive.has_data = arrival.Has(MessageFlags::kData);
  receive.owes_receipt = arrival.Has(MessageFlags::kReceipt);
  receive.peer_op = arrival.send_id;
  receive.transport = arrival.transport;
  receive.message_size = size;
  receive.length = std::min(size, receive.buffer_size);
  return receive;
}

[[gnu::noinline]] void Engine::Deliver(Op& matched, Arrival arrival, ConstBytes message) {
  PeerState* peer = Find(arrival.peer);
  if (peer != nullptr && IsPlainDelivery(matched, arrival, message.size())) {
    DeliverPlainly(matched, *peer, arrival, message);
    return;
  }
  Op& receive = Meet(matched, arrival, message.size());
  receive.CopyIn(0, message.first(receive.length));
  Succeed(receive);
}

void Engine::Rendezvous(Op& matched, const Arrival& arrival, const Envelope& envelope) {
  Op& receive = Meet(matched, arrival, envelope.size);
  PeerState* peer = Find(arrival.peer);
  if (peer == nullptr || !peer->lost.ok()) {
    Fail(receive, peer != nullptr ? peer->lost : PeerGone(), false);
    return;
  }
  if (peer->local == nullptr && !receive.scattered) {
    receive.region = regions_.Find({receive.buffer, receive.length});
  }
  StartFetching(*peer, receive, envelope.loan);
}

void Engine::StartFetching(PeerState& peer, Op& receive, const Loan& offered) {
  const Loan wanted{offered.key, offered.offset, receive.length};
  if (wanted.key != 0 && wanted.length != 0 && Fetch(peer, receive, wanted)) return;
  SendReply(peer, RecordKind::kAccept, {receive.peer_op, receive.id, receive.length});
  if (receive.length == 0) Succeed(receive);
}

void Engine::OnPiece(PeerState& peer, const Piece& piece) {
  Op* receive = ops_.Find(piece.receive_id);
  if (receive == nullptr || receive->peer != peer.handle || !receive->status.ok()) {
    // Our half has failed. A read may have done so before it knew whom to tell.
    peer.channel->Skip(piece.loan);
    // A request that is still ending will be answered with its cause, which an abort would hide.
    const bool answered_later =
        receive != nullptr && receive->peer == peer.handle && receive->served();
    if (closed_.ok() && !answered_later) {
      SendReply(peer, RecordKind::kAbort, {piece.send_id, piece.receive_id});
    }
    return;
  }
  const bool takes_pieces = receive->stage == Op::Stage::kMoving &&
                            receive->way == Op::Way::kPeer && !receive->is_atomic();
  const bool sound = takes_pieces && piece.loan.length != 0 &&
                     piece.loan.length <= receive->length - receive->announced &&
                     receive->pins < kMaxPiecesInFlight;
  if (sound) receive->peer_op = piece.send_id;
  if (!sound || !Fetch(peer, *receive, piece.loan)) {
    OnBrokenProtocol(peer, "a piece does not fit its message");
  }
}

bool Engine::Fetch(PeerState& peer, Op& receive, const Loan& loan) {
  // Fetching may read the socket, whose ring is what a parked channel counts on.
  if (peer.local != nullptr && peer.local->parked()) {
    paired_.Unpark(*peer.local);
    Disarm();
  }
  const Channel::Fetched fetched = peer.channel->Fetch(loan, receive);
  if (fetched == Channel::Fetched::kOutOfReach) return false;
  receive.announced += loan.length;
  if (fetched == Channel::Fetched::kDone) OnFetched(peer, receive, loan);
  if (fetched == Channel::Fetched::kWithdrawn) Fail(receive, PeerGone(), false);
  if (fetched == Channel::Fetched::kRefilled) Fail(receive, RegionNotWhole(), true);
  return true;
}

void Engine::OnFetched(PeerState& peer, Op& receive, const Loan& loan) {
  if (receive.fault != Fault::kNone) {
    Fail(receive, FaultStatus(receive.fault), false);
    return;
  }
  if (loan.key != 0) {
    SendReply(peer, RecordKind::kReturned, {receive.peer_op, receive.id, loan.key});
  }
  receive.moved += loan.length;
  if (receive.moved == receive.length) Succeed(receive);
}

}  // namespace weft
