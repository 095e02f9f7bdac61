// Messages that came before their receives: keeping them, peeking at them, and pushing back.
#include <algorithm>
#include <new>

#include "dataplane/base/check.h"
#include "dataplane/library/core/engine.h"

namespace weft {
namespace {

// Pressure ends well below where it starts, so that it does not flap.
constexpr uint64_t kReliefPercent = 75;
// More than a peer's ring or window can hold when it first hears of pressure.
constexpr uint64_t kMaxBytesDespitePressure = 4 * kMiB;
// After a backlog of this size has been received, its memory goes back to the system.
constexpr uint64_t kUnexpectedMemoryKept = 16 * kMiB;

std::optional<Envelope> EnvelopeOf(Unexpected& message) {
  ConstBytes stored(message.stored(), message.stored_bytes);
  Envelope envelope;
  if (message.is_envelope && Take(stored, envelope)) return envelope;
  return std::nullopt;
}

}  // namespace

Pressure Engine::PressureAt(uint64_t percent) const {
  if (unexpected_messages_ * 100 >= config_.max_unexpected_messages * percent) {
    return Pressure::kStop;
  }
  return unexpected_bytes_ >= config_.max_unexpected_bytes / 100 * percent
             ? Pressure::kEnvelopesOnly
             : Pressure::kNone;
}

[[gnu::noinline]] void Engine::Hold(PeerState& peer, Arrival arrival, bool is_envelope,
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
      Unexpected{.arrival = arrival,
                 .stored_bytes = static_cast<uint32_t>(stored.size()),
                 .is_envelope = is_envelope};
  CopyBytes(message->stored(), stored.data(), stored.size());
  matchers_[arrival.Has(MessageFlags::kTagged)].AddMessage(*message);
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

// `message` has left the matcher, as has `receive` unless it takes many.
[[gnu::noinline]] void Engine::Consume(Op& receive, Unexpected& message) {
  if (const std::optional<Envelope> envelope = EnvelopeOf(message)) {
    Rendezvous(receive, message.arrival, *envelope);
  } else {
    Deliver(receive, message.arrival, {message.stored(), message.stored_bytes});
    unexpected_bytes_ -= message.stored_bytes;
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

Result<MessageInfo> Engine::Peek(const PeekOptions& options) {
  const bool tagged = options.tag.has_value();
  if (Status allowed = CheckCall(Operation::kReceive, tagged, true); !allowed.ok()) {
    return Refuse(std::move(allowed));
  }
  if (!tagged && options.ignore != 0) {
    return Refuse({ErrorCode::kInvalidArgument, "a peek with an ignore mask needs a tag"});
  }
  Poll();
  const PeerState* from = Lookup(options.from);
  Unexpected* message = matchers_[tagged].FindMessage({.peer = from ? from->handle : options.from,
                                                       .tag = options.tag.value_or(0),
                                                       .ignore = options.ignore});
  if (message == nullptr) {
    // Whoever peeks in a loop for a peer that has gone should hear of it.
    const Status alive = options.from == kAnyPeer ? Status() : CheckAlive(options.from);
    return alive.ok() ? no_message_ : Refuse(alive);
  }

  const Arrival& arrival = message->arrival;
  const std::optional<Envelope> envelope = EnvelopeOf(*message);
  MessageInfo info{.size = envelope ? envelope->size : message->stored_bytes,
                   .tag = arrival.tag,
                   .peer = arrival.peer};
  if (arrival.Has(MessageFlags::kData)) info.data = arrival.data;
  if (PeerState* peer = Find(arrival.peer)) {
    Identify(*peer);
    info.peer = peer->shown;
    info.user_id = peer->user_id;
  }
  if (options.then == PeekOptions::Then::kLeave) return info;
  matchers_[tagged].RemoveMessage(*message);
  if (options.then == PeekOptions::Then::kDiscard) {
    Drop(*message);
  } else {
    info.claim = Claim{++last_serial_};
    claims_.emplace(info.claim, message);
  }
  return info;
}

Result<Unexpected*> Engine::FindClaim(Claim claim) const {
  WEFT_RETURN_IF_ERROR(CheckOpen());
  const auto found = claims_.find(claim);
  if (found != claims_.end()) return found->second;
  return Status(ErrorCode::kInvalidArgument,
                "the claim is not from this endpoint's Peek, or has been used");
}

Status Engine::Discard(Claim claim) {
  const Result<Unexpected*> message = FindClaim(claim);
  if (!message.ok()) return Refuse(message.status());
  claims_.erase(claim);
  Drop(**message);
  return {};
}

// A receive of no bytes tells the sender all that it waits for.
void Engine::Drop(Unexpected& message) {
  Op& receive = NewOp(Operation::kReceive, 0);
  receive.silent = true;
  ++unfinished_receives_;
  Consume(receive, message);
}

}  // namespace weft
