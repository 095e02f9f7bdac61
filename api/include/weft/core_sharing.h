// Not part of the API. libweft, the gateway and the libfabric provider all wait by polling, and
// this is how each of them learns when to yield.
#pragma once

#include <sched.h>

#include <chrono>
#include <cstdint>

namespace weft::internal {

// Learns from the length of a thread's yields whether other threads want its core. A thread that
// spins on a shared core may be keeping the very thread that it waits for from running.
class CoreSharing {
 public:
  using Clock = std::chrono::steady_clock;

  bool is_shared() const { return lonely_yields_ < kLonelyYieldsToBeAlone; }

  // `now` is the time before the yield, and the result is the time after it.
  Clock::time_point Yield(Clock::time_point now) {
    sched_yield();
    const Clock::time_point after = Clock::now();
    if (after - now >= kLongestLonelyYield) {
      lonely_yields_ = 0;
    } else if (is_shared()) {
      ++lonely_yields_;
    }
    return after;
  }

 private:
  // A yield that takes longer than this has run another thread.
  static constexpr std::chrono::nanoseconds kLongestLonelyYield{1500};
  // It takes many, since the scheduler ignores yields until a thread has had its share of the core.
  static constexpr uint32_t kLonelyYieldsToBeAlone = 32;

  uint32_t lonely_yields_ = kLonelyYieldsToBeAlone;
};

}  // namespace weft::internal
