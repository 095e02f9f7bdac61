// The peer's receipts on a reliable link. Nothing is lost there, so no packet is remembered: a
// receipt only frees the stream's buffers, times the round trip, and shows that the peer hears us.
#pragma once

#include <cstdint>

#include "dataplane/base/clock.h"
#include "dataplane/transport/least_round_trip.h"
#include "dataplane/transport/wire.h"

namespace weft {

class Receipts {
 public:
  // `end` is one past the number of the last packet that has left.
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
      least_.OnSample(now, rtt);
    }
    return true;
  }
  Duration smoothed_rtt() const { return smoothed_rtt_; }
  Duration least_round_trip() const { return least_.value(); }

 private:
  uint64_t confirmed_end_ = 0;
  uint64_t timed_end_ = 0;
  Instant timed_at_;
  Duration smoothed_rtt_{};
  LeastRoundTrip least_;
};

}  // namespace weft
