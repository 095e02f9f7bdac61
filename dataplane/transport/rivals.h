// The connections of different fabrics to one peer. They share a path, so their rates can be
// compared directly, which holds them to their weights more closely than the delay alone can.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "dataplane/base/clock.h"

namespace weft {

class Rivals {
 public:
  // One connection has filled the queue for `span`, in which it delivered `bytes`.
  void OnRound(Instant now, Duration span, uint64_t bytes, double weight) {
    period_.filling += span;
    period_.bytes += bytes;
    period_.weighted_seconds += weight * Seconds(span);
    if (now - period_.start < kPeriod) return;
    const bool several = period_.filling > (now - period_.start) * 3 / 2;
    rate_per_weight_ = several ? static_cast<double>(period_.bytes) / period_.weighted_seconds : 0;
    period_ = {.start = now};
  }

  // What a connection's target is multiplied by. It is above 1 for one that has less than its part.
  double Correction(Instant now, double rate, double weight) const {
    if (rate_per_weight_ == 0 || now - period_.start > 2 * kPeriod) return 1;
    return std::clamp(rate_per_weight_ * weight / std::max(rate, 1.0), 1 / kMost, kMost);
  }

 private:
  static constexpr Duration kPeriod = std::chrono::milliseconds(100);
  static constexpr double kMost = 1.25;

  struct Period {
    Instant start;
    Duration filling{};
    uint64_t bytes = 0;
    double weighted_seconds = 0;
  };

  Period period_;
  double rate_per_weight_ = 0;  // It is 0 unless several have lately been filling the queue.
};

}  // namespace weft
