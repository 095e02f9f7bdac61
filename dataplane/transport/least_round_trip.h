// The round trip of a path whose queues are empty: the least that has been seen lately.
#pragma once

#include <algorithm>
#include <chrono>

#include "dataplane/base/clock.h"

namespace weft {

class LeastRoundTrip {
 public:
  // It is zero until the first sample.
  Duration value() const { return least_; }

  void OnSample(Instant now, Duration sample) {
    // A poller that loses its core just after reading the clock takes samples that are too short.
    // So a value counts only when two passes in a row agree.
    const Duration agreed = std::max(sample, previous_);
    if (now == previous_at_) return;
    previous_ = sample;
    previous_at_ = now;
    next_least_ = std::min(next_least_, agreed);
    least_ = std::min(least_, agreed);
    if (now >= expires_) [[unlikely]] {
      least_ = next_least_;
      next_least_ = Duration::max();
      expires_ = now + kLifetime;
    }
  }

 private:
  // The route may change, so each value is forgotten within twice this time.
  static constexpr Duration kLifetime = std::chrono::seconds(10);

  Duration least_{};
  Duration next_least_ = Duration::max();
  Instant expires_;
  Duration previous_{};
  Instant previous_at_;
};

}  // namespace weft
