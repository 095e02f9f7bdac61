// The engine's receiving half.
#include <algorithm>
#include <new>

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"
#include "dataplane/endpoint/engine.h"

namespace weft {
namespace {

// Pressure ends well below where it starts, so that it does not flap.
constexpr uint64_t kReliefPercent = 75;
// More than a peer's ring or window can hold when it first hears of pressure.
constexpr uint64_t kMaxBytesDespitePressure = 4 * kMiB;
// After a backlog of this size has been received, its memory goes back to the system.
constexpr uint64_t kUnexpectedMemoryKept = 16 * kMiB;
// More than a sender can have lent at once.
constexpr uint32_t kMaxPiecesInFlight = 1024;
constexpr size_t kMaxNameBytes = 256;

std::string Printable(ConstBytes bytes) {
  std::string text(reinterpret_cast<const char*>(bytes.data()),
                   std::min(bytes.size(), kMaxNameBytes));
  std::replace_if(
      text.begin(), text.end(), [](char c) { return c <= ' ' || c > '~'; }, '?');
  return text;
}

}  // namespace

Status Engine::Receive(MutableBytes into, const ReceiveOptions& options) {
  const bool tagged = options.tag.has_value();
  const Capabilities needed = tagged ? Capabilities::kTagged : Capabilities::kMessages;
  if (!Includes(usable_, needed) || into.data() == nullptr) [[unlikely]] {
    WEFT_RETURN_IF_ERROR(CheckCall(needed, into));
  }
  if (!tagged && options.ignore != 0) [[unlikely]] {
    return Refuse({ErrorCode::kInvalidArgument, "a receive with an ignore mask needs a tag"});
  }
  if (receives_ >= config_.receive_queue_size) return Refuse(receive_queue_full_);

  Op& receive = NewOp(Operation::kReceive, into, options.context);
  receive.tagged = tagged;
  receive.tag = options.tag.value_or(0);
  receive.ignore = options.ignore;
  receive.peer = options.from;
  // Looked for first, because what a lost peer sent can still be received.
  if (Unexpected* message = matchers_[tagged].TakeMessage(receive)) {
    ++receives_;
    Consume(receive, *message);
    return {};
  }

  if (options.from != kAnyPeer) {
    PeerState* peer = Find(options.from);
    if (peer == nullptr || !peer->lost.ok()) [[unlikely]] {
      ops_.Release(receive);
      return Refuse(WhyUnusable(options.from));
    }
    ++peer->unfinished_receives;
    if (peer->local == nullptr || !peer->local->paired()) peer->channel->Watch();
  }
  ++receives_;
  receive.stage = Op::Stage::kPosted;
  matchers_[tagged].AddReceive(receive);
  counters_.receive_queue_depth.Add();
  return {};
}

[[gnu::always_inline]] inline Op* Engine::Match(PeerState& peer, bool tagged, uint64_t tag) {
  Op* receive = matchers_[tagged].TakeReceive(peer.handle, tag);
  if (receive != nullptr && receive->peer != kAnyPeer) --peer.unfinished_receives;
  return receive;
}

[[gnu::always_inline]] inline void Engine::Deliver(Op& receive, Peer from, Transport transport,
                                                   uint64_t tag, ConstBytes message) {
  const size_t size = std::min(message.size(), receive.buffer.size());
  CopyBytes(receive.buffer.data(), message.data(), size);
  Completion& completion = NewCompletion(Operation::kReceive, receive.context);
  completion.size = size;
  completion.message_size = message.size();
  completion.tag = tag;
  completion.peer = from;
  if (size == message.size()) [[likely]] {
    Count(transport, Operation::kReceive, size);
  } else {
    completion.status = Truncation(from, message.size(), size);
    CountError(completion.status);
  }
  ops_.Release(receive);
}

[[gnu::always_inline]] inline bool Engine::Dispatch(PeerState& peer, Transport transport,
                                                    RecordKind kind, ConstBytes record) {
  if (!peer.lost.ok()) [[unlikely]] {
    return false;
  }
  const bool tagged = kind == RecordKind::kTaggedMessage;
  if (!tagged && kind != RecordKind::kMessage) {
    const bool had_receives = matchers_[0].has_receives() || matchers_[1].has_receives();
    OnControlRecord(peer, kind, record);
    return !had_receives || matchers_[0].has_receives() || matchers_[1].has_receives();
  }
  uint64_t tag = 0;
  if (!Take(record, tag) || record.size() > kEagerLimit || (!tagged && tag != 0)) [[unlikely]] {
    OnBrokenProtocol(peer, "a message is malformed");
    return false;
  }
  Op* receive = Match(peer, tagged, tag);
  if (receive == nullptr) {
    Hold(peer, tagged, tag, false, record);
    return true;
  }
  Deliver(*receive, peer.handle, transport, tag, record);
  return matchers_[tagged].has_receives();
}

bool Engine::OnRecord(PeerState& peer, RecordKind kind, ConstBytes record) {
  return Dispatch(peer, peer.channel->transport(), kind, record);
}

size_t Engine::Drain(LocalChannel& channel) {
  return channel.Drain(
      [ this, &peer = channel.peer() ](RecordKind kind, ConstBytes record)
          __attribute__((always_inline)) { return Dispatch(peer, Transport::kShm, kind, record); });
}

[[gnu::noinline]] void Engine::OnControlRecord(PeerState& peer, RecordKind kind,
                                               ConstBytes record) {
  switch (kind) {
    case RecordKind::kEnvelope:
      if (Envelope envelope; Take(record, envelope)) return OnEnvelope(peer, envelope);
      break;
    case RecordKind::kPiece:
      if (Piece piece; Take(record, piece)) return OnPiece(peer, piece);
      break;
    case RecordKind::kAccept:
    case RecordKind::kReturned:
    case RecordKind::kAbort:
      if (Reply reply; Take(record, reply)) return OnReply(peer, kind, reply);
      break;
    case RecordKind::kName:
      if (uint64_t version = 0; peer.local == nullptr && Take(record, version) && version != 0) {
        // A name that the gateways resolved is worth more than the peer's own word.
        if (peer.resolved) return;
        const IpPort& gateway = peer.address.gateway;
        peer.name = (gateway == config_.address.gateway ? "" : gateway.ToString() + "/") +
                    Printable(record);
        return;
      }
      break;
    default:
      break;
  }
  OnBrokenProtocol(peer, Concat("a record of kind ", static_cast<int>(kind), " is malformed"));
}

void Engine::OnEnvelope(PeerState& peer, const Envelope& envelope) {
  const bool tagged = envelope.tagged != 0;
  if ((!tagged && envelope.tag != 0) ||
      (envelope.loan.key != 0 && envelope.loan.length != envelope.size)) {
    OnBrokenProtocol(peer, "an envelope is malformed");
  } else if (Op* receive = Match(peer, tagged, envelope.tag)) {
    StartReceiving(*receive, peer.handle, envelope);
  } else {
    Hold(peer, tagged, envelope.tag, true, AsBytes(envelope));
  }
}

void Engine::StartReceiving(Op& receive, Peer from, const Envelope& envelope) {
  receive.stage = Op::Stage::kMoving;
  receive.peer = from;
  receive.tag = envelope.tag;
  receive.message_size = envelope.size;
  receive.length = std::min<uint64_t>(envelope.size, receive.buffer.size());
  receive.peer_op = envelope.send_id;
  PeerState* peer = Find(from);
  if (peer != nullptr) ++peer->unfinished_receives;
  if (peer == nullptr || !peer->lost.ok()) {
    Fail(receive, peer != nullptr ? peer->lost : PeerGone(), false);
    return;
  }
  receive.transport = peer->channel->transport();
  if (peer->local == nullptr) receive.region = regions_.Find(receive.buffer.first(receive.length));

  const Loan wanted{envelope.loan.key, envelope.loan.offset, receive.length};
  if (wanted.key != 0 && wanted.length != 0 && Fetch(*peer, receive, wanted)) return;
  SendReply(*peer, RecordKind::kAccept, {receive.peer_op, receive.id, receive.length});
  if (receive.length == 0) Succeed(receive);
}

void Engine::OnPiece(PeerState& peer, const Piece& piece) {
  Op* receive = ops_.Find(piece.receive_id);
  // The receive has failed, and the sender is being told.
  if (receive == nullptr || receive->peer != peer.handle || !receive->status.ok()) return;
  const bool sound = receive->stage == Op::Stage::kMoving && piece.loan.length != 0 &&
                     piece.loan.length <= receive->length - receive->announced &&
                     receive->pins < kMaxPiecesInFlight;
  if (!sound || !Fetch(peer, *receive, piece.loan)) {
    OnBrokenProtocol(peer, "a piece does not fit its message");
  }
}

bool Engine::Fetch(PeerState& peer, Op& receive, const Loan& loan) {
  const Channel::Fetched fetched = peer.channel->Fetch(loan, receive);
  if (fetched == Channel::Fetched::kOutOfReach) return false;
  receive.announced += loan.length;
  if (fetched == Channel::Fetched::kDone) OnFetched(peer, receive, loan);
  if (fetched == Channel::Fetched::kWithdrawn) Fail(receive, PeerGone(), false);
  return true;
}

void Engine::OnFetched(PeerState& peer, Op& receive, const Loan& loan) {
  if (loan.key != 0)
    SendReply(peer, RecordKind::kReturned, {receive.peer_op, receive.id, loan.key});
  receive.moved += loan.length;
  if (receive.moved == receive.length) Succeed(receive);
}

Pressure Engine::PressureAt(uint64_t percent) const {
  if (unexpected_messages_ * 100 >= config_.max_unexpected_messages * percent)
    return Pressure::kStop;
  return unexpected_bytes_ >= config_.max_unexpected_bytes / 100 * percent
             ? Pressure::kEnvelopesOnly
             : Pressure::kNone;
}

[[gnu::noinline]] void Engine::Hold(PeerState& peer, bool tagged, uint64_t tag, bool is_envelope,
                                    ConstBytes stored) {
  if (!closed_.ok()) return;
  const size_t bytes = sizeof(Unexpected) + stored.size();
  const bool forbidden =
      peer.pressure_asked == Pressure::kStop ||
      (peer.pressure_asked != Pressure::kNone && stored.size() > sizeof(Envelope));
  peer.bytes_despite_pressure += forbidden ? bytes : 0;
  if (peer.bytes_despite_pressure > kMaxBytesDespitePressure) {
    OnBrokenProtocol(peer, "it ignores back-pressure");
    return;
  }

  auto* message = new (unexpected_memory_.allocate(bytes, alignof(Unexpected)))
      Unexpected{.tag = tag,
                 .peer = peer.handle,
                 .stored_bytes = static_cast<uint32_t>(stored.size()),
                 .transport = peer.channel->transport(),
                 .is_envelope = is_envelope};
  CopyBytes(message->stored(), stored.data(), stored.size());
  matchers_[tagged].AddMessage(*message);
  unexpected_bytes_ += is_envelope ? 0 : stored.size();
  ++unexpected_messages_;
  unexpected_peak_ =
      std::max(unexpected_peak_, unexpected_bytes_ + unexpected_messages_ * sizeof(Unexpected));
  counters_.unexpected_total.Add();
  counters_.unexpected_messages.Set(unexpected_messages_);
  counters_.unexpected_bytes.Set(unexpected_bytes_);

  // Only those who add to the backlog are held back.
  if (const Pressure needed = PressureAt(100); needed > peer.pressure_asked) {
    peer.pressure_asked = needed;
    peer.channel->SetPressure(needed);
    pressure_ = std::max(pressure_, needed);
  }
}

[[gnu::noinline]] void Engine::Consume(Op& receive, Unexpected& message) {
  ConstBytes stored(message.stored(), message.stored_bytes);
  if (Envelope envelope; message.is_envelope && Take(stored, envelope)) {
    StartReceiving(receive, message.peer, envelope);
  } else {
    Deliver(receive, message.peer, message.transport, message.tag, stored);
    unexpected_bytes_ -= stored.size();
  }
  unexpected_memory_.deallocate(&message, sizeof message + message.stored_bytes,
                                alignof(Unexpected));
  if (--unexpected_messages_ == 0 && std::exchange(unexpected_peak_, 0) > kUnexpectedMemoryKept) {
    unexpected_memory_.release();
  }
  counters_.unexpected_messages.Set(unexpected_messages_);
  counters_.unexpected_bytes.Set(unexpected_bytes_);
  if (pressure_ != Pressure::kNone) Relieve();
  if (uplink_.HasWork()) uplink_.Submit();
}

void Engine::Relieve() {
  const Pressure needed = unexpected_messages_ == 0 ? Pressure::kNone : PressureAt(kReliefPercent);
  if (needed >= pressure_) return;
  pressure_ = needed;
  for (const std::unique_ptr<PeerState>& peer : peers_) {
    if (!peer->lost.ok() || peer->pressure_asked <= needed) continue;
    peer->pressure_asked = needed;
    peer->bytes_despite_pressure = 0;
    peer->channel->SetPressure(needed);
  }
}

Status Engine::Truncation(Peer from, uint64_t message_size, uint64_t buffer_size) const {
  const PeerState* peer = Find(from);
  return {ErrorCode::kTruncated,
          Concat("a message of ", message_size, " bytes from ",
                 peer != nullptr ? peer->name : "a peer", " met a buffer of ", buffer_size)};
}

}  // namespace weft
