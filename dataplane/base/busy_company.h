#pragma once

#include <cstdint>

#include "dataplane/base/clock.h"

namespace weft {

// Learns whether another thread on this core has work for most of the time, as a gateway has while
// it moves bulk. A thread that waits beside it should sleep, since the scheduler ignores yields
// until the one that yields has had its half of the core.
class BusyCompany {
 public:
  // A thread that idles, or passes on a small message, gives the core back sooner than this.
  static constexpr Duration kWorkingYield = std::chrono::microseconds(25);
  static constexpr Duration kPeriod = std::chrono::milliseconds(1);
  // Only yields can show that the company has gone, so the sleeps end after a time or a number.
  static constexpr Duration kPause = std::chrono::milliseconds(40);
  static constexpr uint32_t kSleepsInPause = 256;

  bool ShouldSleep(Instant now) const { return sleeps_left_ != 0 && now < pause_ends_; }
  void OnSleep() { --sleeps_left_; }

  void OnYield(Instant before, Instant after) {
    if (after - before >= kWorkingYield) {
      working_ += after - before;
      ++turns_;
    }
    if (after - since_ < kPeriod) return;
    if (turns_ >= kLeastTurns && working_ >= (after - since_) / 3) {
      pause_ends_ = after + kPause;
      sleeps_left_ = kSleepsInPause;
    }
    since_ = after;
    working_ = {};
    turns_ = 0;
  }

 private:
  // A single long turn may be no more than an interrupt.
  static constexpr uint32_t kLeastTurns = 3;

  Instant since_;
  Duration working_{};
  uint32_t turns_ = 0;
  uint32_t sleeps_left_ = 0;
  Instant pause_ends_;
};

}  // namespace weft
