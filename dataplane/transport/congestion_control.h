// How much may be in flight. Light loss alone is taken for noise; the window shrinks when loss is
// heavy, or comes with a standing queue. So at a shallow bottleneck it can take more than its share
// from TCP. It neither paces packets nor reads ECN marks.
#pragma once

#include <cstdint>

#include "dataplane/base/bytes.h"
#include "dataplane/base/clock.h"

namespace weft {

class CongestionControl {
 public:
  static constexpr uint64_t kMinWindow = 16 * kKiB;
  static constexpr uint64_t kFirstWindow = 128 * kKiB;
  static constexpr uint64_t kMaxWindow = 8 * kMiB;

  uint64_t window() const { return window_; }

  // Each reports neighbouring packets of one burst, of which `number` is the first.
  void OnAcknowledged(uint64_t number, uint64_t bytes, uint64_t in_flight);
  void OnLost(uint64_t number, uint64_t bytes);
  void OnRtt(Instant now, Duration sample);

  // Judges the epoch, if it has seen enough. `next_number` is that of the next packet to be sent.
  void Review(Instant now, uint64_t next_number);

 private:
  // The evidence for one decision.
  struct Epoch {
    uint64_t counts_from = 0;  // Earlier packets were sent under a larger window.
    uint64_t ends_after = 0;   // The fate of this packet marks a whole round trip.
    bool spans_round_trip = false;
    uint64_t bytes = 0;
    uint64_t lost_bytes = 0;
    uint32_t reports = 0;
    uint32_t losses = 0;
    Duration least_rtt = Duration::max();
  };

  bool Count(uint64_t number, uint64_t bytes);
  bool loss_is_heavy() const;
  bool queue_is_standing() const;

  uint64_t window_ = kFirstWindow;
  uint64_t bytes_toward_growth_ = 0;
  bool slow_start_ = true;
  Epoch epoch_;
  Duration base_rtt_ = Duration::max();
  Duration next_base_rtt_ = Duration::max();
  Instant base_rtt_expires_;
  Duration latest_rtt_{};
  // A shallow queue overflows long before it counts as standing. Heavy loss that recurs shows at
  // what round-trip time, and the window then stops growing short of that.
  Duration overflow_rtt_ = Duration::max();
  Instant overflow_rtt_expires_;
  uint32_t epochs_of_suspicion_ = 0;
};

}  // namespace weft
