// Acknowledgements on a reliable link. Nothing is lost there, so no packet is remembered: a receipt
// only frees the stream's buffers, times the round trip, and shows that the peer hears us.
#pragma once

#include <algorithm>
#include <cstdint>

#include "dataplane/base/clock.h"
#include "dataplane/transport/ack_tracker.h"
#include "dataplane/transport/wire.h"

namespace weft {

class Receipts {
 public:
  // The receiver's half. `end` is one past the last packet's number.
  void Record(Instant now, uint64_t end, AckTracker::Urgency urgency) {
    if (end > next_number_) {
      next_number_ = end;
      largest_arrived_at_ = now;
    }
    if (urgency == AckTracker::Urgency::kNone) return;
    Owe(urgency == AckTracker::Urgency::kNow ? now : now + wire::kMaxAckDelay);
  }
  void Owe(Instant by) { deadline_ = std::min(deadline_, by); }
  uint64_t next_number() const { return next_number_; }
  // kNever if the peer awaits no receipt.
  Instant deadline() const { return deadline_; }
  // Returns the frame's end.
  std::byte* WriteFrame(Instant now, uint64_t delivered, std::byte* out) {
    deadline_ = kNever;
    const int64_t delay_us = (now - largest_arrived_at_) / std::chrono::microseconds(1);
    const wire::Receipt receipt{
        .delivered = delivered,
        .next_number = next_number_,
        .delay_us = static_cast<uint32_t>(std::clamp<int64_t>(delay_us, 0, UINT32_MAX))};
    return wire::Put(wire::Put(out, wire::FrameType::kReceipt), receipt);
  }

  // The sender's half.
  void OnSent(Instant now, uint64_t end) {
    timed_end_ = end;
    timed_at_ = now;
  }
  // Whether it tells of a packet that no earlier receipt did.
  bool OnReceipt(Instant now, const wire::Receipt& receipt) {
    if (receipt.next_number <= confirmed_end_) return false;
    confirmed_end_ = receipt.next_number;
    const Duration rtt = now - timed_at_ - std::chrono::microseconds(receipt.delay_us);
    if (confirmed_end_ == timed_end_ && rtt > Duration::zero()) {
      smoothed_rtt_ += smoothed_rtt_ == Duration::zero() ? rtt : (rtt - smoothed_rtt_) / 8;
    }
    return true;
  }
  Duration smoothed_rtt() const { return smoothed_rtt_; }

 private:
  uint64_t next_number_ = 0;
  Instant largest_arrived_at_;
  Instant deadline_ = kNever;

  uint64_t confirmed_end_ = 0;
  uint64_t timed_end_ = 0;
  Instant timed_at_;
  Duration smoothed_rtt_{};
};

}  // namespace weft
