// The bound that lost packets put on the congestion window. A queue that is too shallow for delay
// to be a warning overflows, and then the bound moves as TCP's window does, so that the two share
// it. Loss that comes while the queue is short is noise, and does not count unless it is heavy.
#pragma once

#include <cstdint>

#include "dataplane/base/bytes.h"
#include "dataplane/base/clock.h"

namespace weft {

// Neither delay nor loss takes a congestion window below this.
inline constexpr uint64_t kLeastWindow = 4 * kKiB;

class LossLimit {
 public:
  // What a round of the congestion controller has shown.
  struct Round {
    Instant now;
    Duration round_trip{};
    uint64_t window = 0;
    bool window_in_use = false;
    uint64_t light_loss_floor = 0;  // Only heavy loss takes the bound below this.
    double weight = 1;              // The connection's, over the default.
  };

  uint64_t bytes() const { return limit_; }

  // Each reports neighbouring packets of one burst.
  void OnAcknowledged(Instant sent_at, uint64_t bytes) {
    if (sent_at < cut_at_) return;
    evidence_.bytes += bytes;
    ++evidence_.reports;
  }
  void OnLost(Instant sent_at, uint64_t bytes, bool queue_was_short);

  // Moves the bound. Returns true if the loss was heavy.
  bool EndRound(const Round& round);

 private:
  static constexpr uint64_t kNoLimit = UINT64_MAX;

  // It gathers until there is enough to tell whether loss is heavy.
  struct Evidence {
    uint64_t bytes = 0;
    uint64_t lost_bytes = 0;
    uint32_t reports = 0;
    uint32_t losses = 0;
  };

  bool CutIfHeavy(const Round& round, bool overflowed);
  void Cut(const Round& round, uint64_t limit);
  void Raise(const Round& round);

  uint64_t limit_ = kNoLimit;
  Instant cut_at_;  // Earlier packets were sent under a larger window, and do not count.
  uint32_t rounds_since_cut_ = 0;
  Evidence evidence_;
  bool overflowed_ = false;  // A packet of this round was lost at a long queue.
  bool cut_was_light_ = false;
  uint32_t signs_of_noise_ = 0;
  Instant noisy_until_;
};

}  // namespace weft
