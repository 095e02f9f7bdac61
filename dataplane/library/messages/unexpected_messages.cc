#include "dataplane/library/messages/unexpected_messages.h"

#include <algorithm>
#include <new>
#include <utility>

#include "dataplane/base/text.h"

namespace weft {
namespace {

// Pressure ends well below where it starts, so that it does not flap.
constexpr uint64_t kReliefPercent = 75;
// This is more than a peer's ring or window can hold when it first hears of pressure.
constexpr uint64_t kMaxBytesDespitePressure = 16 * kMiB;
// After a backlog of this size has been received, its memory goes back to the system.
constexpr uint64_t kUnexpectedMemoryKept = 16 * kMiB;

}  // namespace

std::optional<Envelope> EnvelopeOf(Unexpected& message) {
  ConstBytes stored(message.stored(), message.stored_bytes);
  Envelope envelope;
  if (message.is_envelope && Take(stored, envelope)) return envelope;
  return std::nullopt;
}

UnexpectedMessages::UnexpectedMessages(const EndpointSettings& settings, Peers& peers,
                                       EndpointCounters& statistics)
    : settings_(settings),
      peers_(peers),
      statistics_(statistics),
      memory_({.largest_required_pool_block = 2 * kEagerLimit}) {}

Unexpected* UnexpectedMessages::Reserve(PeerState& peer, const Arrival& arrival, bool is_envelope,
                                        size_t size) {
  const size_t bytes = sizeof(Unexpected) + size;
  if (peer.pressure_asked > ToleratedByWholeMessage(size)) {
    peer.bytes_despite_pressure += bytes;
  }
  if (peer.bytes_despite_pressure > kMaxBytesDespitePressure) {
    peers_.MarkBroken(peer, "it ignores back-pressure");
    return nullptr;
  }

  auto* message = new (memory_.allocate(bytes, alignof(Unexpected))) Unexpected{
      .arrival = arrival, .stored_bytes = static_cast<uint32_t>(size), .is_envelope = is_envelope};
  bytes_ += is_envelope ? 0 : size;
  ++count_;
  peak_memory_ = std::max(peak_memory_, bytes_ + count_ * sizeof(Unexpected));
  statistics_.unexpected_total.Add();
  PublishLevels();

  // Only those who add to the backlog are held back.
  if (const Pressure needed = PressureAt(100); needed > peer.pressure_asked) {
    peer.pressure_asked = needed;
    peer.channel->SetPressure(needed);
    pressure_ = std::max(pressure_, needed);
  }
  return message;
}

void UnexpectedMessages::Free(Unexpected& message) {
  bytes_ -= message.is_envelope ? 0 : message.stored_bytes;
  memory_.deallocate(&message, sizeof message + message.stored_bytes, alignof(Unexpected));
  if (--count_ == 0 && std::exchange(peak_memory_, 0) > kUnexpectedMemoryKept) memory_.release();
  PublishLevels();
  if (pressure_ != Pressure::kNone) Relieve();
}

Result<Unexpected*> UnexpectedMessages::FindClaim(Claim claim) const {
  if (const auto found = claims_.find(claim); found != claims_.end()) return found->second;
  return Status(ErrorCode::kInvalidArgument,
                "the claim is not from this endpoint's Peek, or has been used");
}

std::string UnexpectedMessages::DescribePressure() const {
  if (pressure_ == Pressure::kNone) return {};
  return Concat("; it holds ", count_, " unexpected messages (", bytes_,
                " bytes), so senders are held back until it receives them");
}

Pressure UnexpectedMessages::PressureAt(uint64_t percent) const {
  if (count_ * 100 >= settings_.max_unexpected_messages * percent) return Pressure::kStop;
  return bytes_ >= settings_.max_unexpected_bytes / 100 * percent ? Pressure::kEnvelopesOnly
                                                                  : Pressure::kNone;
}

void UnexpectedMessages::Relieve() {
  const Pressure needed = count_ == 0 ? Pressure::kNone : PressureAt(kReliefPercent);
  if (needed >= pressure_) return;
  pressure_ = needed;
  for (const std::unique_ptr<PeerState>& peer : peers_.all()) {
    if (!peer->lost.ok() || peer->pressure_asked <= needed) continue;
    peer->pressure_asked = needed;
    peer->bytes_despite_pressure = 0;
    peer->channel->SetPressure(needed);
  }
}

void UnexpectedMessages::PublishLevels() {
  statistics_.unexpected_messages.Set(count_);
  statistics_.unexpected_bytes.Set(bytes_);
}

}  // namespace weft
