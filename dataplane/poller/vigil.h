#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "dataplane/base/clock.h"

namespace weft::poller {

// Keeps the poller from yielding while the answer to a lone message is likely to be on its way.
//
// A program that shares the poller's core has nothing to do until then, and the answer would have
// to wait for the core to come back. Each vigil that ends in silence makes the next ones rarer, as
// the core may be what the answer is waiting for.
class Vigil {
 public:
  void OnForwarded() { ++forwarded_; }
  void OnHeard() {
    if (std::exchange(until_, Instant()) != Instant()) penalty_ /= 2;
  }

  // After each pass that did work.
  void OnPass(Instant now) {
    const uint32_t forwarded = std::exchange(forwarded_, 0);
    if (forwarded == 0) return;
    until_ = Instant();
    if (forwarded > kMostRecords) return;
    if (to_skip_ == 0) {
      until_ = now + kLongest;
    } else {
      --to_skip_;
    }
  }

  bool IsKept(Instant now) {
    if (until_ == Instant()) return false;
    if (now < until_) return true;
    until_ = Instant();
    to_skip_ = penalty_;
    penalty_ = std::min(2 * penalty_ + 1, kMostSkipped);
    return false;
  }

 private:
  // More are a stream, whose program wants the core back.
  static constexpr uint32_t kMostRecords = 2;
  static constexpr Duration kLongest = std::chrono::microseconds(40);
  static constexpr uint32_t kMostSkipped = 255;

  Instant until_;
  uint32_t forwarded_ = 0;
  uint32_t penalty_ = 0;
  uint32_t to_skip_ = 0;
};

}  // namespace weft::poller
