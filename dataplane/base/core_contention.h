#pragma once

#include <algorithm>
#include <cstdint>

#include "dataplane/base/clock.h"

namespace weft {

// Decides whether a thread with nothing to do may yield, or must sleep. A yield to a thread that
// only computes costs that thread's whole time slice, whereas a sleeper that is woken usually gets
// the core back at once.
//
// Only another yield can show that such a thread has gone. So each time that it is still there, the
// next try comes twice as late, until tries are too rare to show in a percentile.
class CoreContention {
 public:
  static constexpr Duration kCostlyYield = std::chrono::microseconds(700);
  // Fewer may be no more than interrupts, or a kernel thread's turns.
  static constexpr uint32_t kCostlyYieldsToSleep = 3;
  // It takes many, since the scheduler ignores yields until a thread has had its share of the core.
  static constexpr uint32_t kCheapYieldsToForget = 1024;
  // A pause in yielding ends after a time or after a number of sleeps, whichever comes first. So
  // dense traffic, which loses most by needless sleeps, is the first to learn that the core is
  // free.
  static constexpr Duration kFirstPause = std::chrono::milliseconds(100);
  static constexpr uint32_t kSleepsInFirstPause = 512;
  static constexpr uint32_t kMostDoublings = 5;

  bool MayYield(Instant now) const { return sleeps_left_ == 0 || now >= pause_ends_; }

  // The thread sleeps because it may not yield.
  void OnSleep() { --sleeps_left_; }

  void OnYield(Instant before, Instant after) {
    if (after - before < kCostlyYield) {
      if (++cheap_yields_ == kCheapYieldsToForget) *this = {};
      return;
    }
    cheap_yields_ = 0;
    costly_yields_ = std::min(costly_yields_ + 1, kCostlyYieldsToSleep + kMostDoublings);
    if (costly_yields_ < kCostlyYieldsToSleep) return;
    const uint32_t factor = 1U << (costly_yields_ - kCostlyYieldsToSleep);
    pause_ends_ = after + factor * kFirstPause;
    sleeps_left_ = factor * kSleepsInFirstPause;
  }

 private:
  uint32_t costly_yields_ = 0;
  uint32_t cheap_yields_ = 0;  // Since the last costly one.
  uint32_t sleeps_left_ = 0;
  Instant pause_ends_;
};

}  // namespace weft
