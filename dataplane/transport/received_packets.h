// Which of the peer's packets have arrived, and the acknowledgement that is owed for them. A lossy
// link needs their ranges. A reliable one loses nothing, so a receipt with one number is enough.
#pragma once

#include <algorithm>
#include <cstdint>

#include "dataplane/base/clock.h"
#include "dataplane/transport/ack_tracker.h"
#include "dataplane/transport/wire.h"

namespace weft {

class ReceivedPackets {
 public:
  explicit ReceivedPackets(bool reliable) : reliable_(reliable) {}

  // One past the largest number seen.
  uint64_t next_number() const { return reliable_ ? next_number_ : acks_.next_number(); }
  bool IsDuplicate(uint64_t number) const { return acks_.IsDuplicate(number); }
  // Whether no packet from `number` on can be a duplicate.
  bool AreNewFrom(uint64_t number) const { return number >= acks_.next_number(); }

  void Record(Instant now, Range numbers, AckTracker::Urgency urgency) {
    if (!reliable_) return acks_.Record(now, numbers, urgency);
    if (numbers.end > next_number_) {
      next_number_ = numbers.end;
      largest_arrived_at_ = now;
    }
    if (urgency == AckTracker::Urgency::kNone) return;
    OweReceipt(urgency == AckTracker::Urgency::kNow ? now : now + wire::kMaxAckDelay);
  }
  // The peer needs no more news of packets before `number`.
  void OnOldestPending(uint64_t number) { acks_.OnOldestPending(number); }
  void OweReceipt(Instant by) { receipt_deadline_ = std::min(receipt_deadline_, by); }

  // It is kNever while the peer awaits no acknowledgement.
  Instant deadline() const { return reliable_ ? receipt_deadline_ : acks_.deadline(); }
  // Writes the frame that is owed, and returns its end. A receipt tells how much of the stream is
  // `delivered`, and an acknowledgement tells the `oldest_pending` of our own packets.
  std::byte* WriteFrame(Instant now, uint64_t delivered, uint64_t oldest_pending, std::byte* out) {
    if (!reliable_) return acks_.WriteFrame(now, oldest_pending, out);
    receipt_deadline_ = kNever;
    const int64_t delay_us = (now - largest_arrived_at_) / std::chrono::microseconds(1);
    const wire::Receipt receipt{
        .delivered = delivered,
        .next_number = next_number_,
        .delay_us = static_cast<uint32_t>(std::clamp<int64_t>(delay_us, 0, UINT32_MAX))};
    return wire::Put(wire::Put(out, wire::FrameType::kReceipt), receipt);
  }

 private:
  const bool reliable_;
  AckTracker acks_;  // On a reliable link it hears of no packet, and the rest takes its place.
  uint64_t next_number_ = 0;
  Instant largest_arrived_at_;
  Instant receipt_deadline_ = kNever;
};

}  // namespace weft
