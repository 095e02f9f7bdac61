#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "dataplane/base/bytes.h"
#include "dataplane/base/clock.h"

namespace weft {

// How many bytes must be under way to keep a path full, judged by what it has carried lately.
class PathWindow {
 public:
  void Count(uint64_t bytes) { bytes_ += bytes; }

  // `round_trip` is the path's shortest, with no queue in it, or 0 if that is not known.
  uint64_t Update(Instant now, Duration round_trip) {
    const Duration interval = std::max(round_trip, kShortestInterval);
    const Duration elapsed = std::max(now - since_, interval);
    const auto carried = static_cast<uint64_t>(bytes_ * Seconds(interval) / Seconds(elapsed));
    if (now - since_ >= interval) {
      window_ -= window_ / 8;
      bytes_ = 0;
      since_ = now;
    }
    const uint64_t most = std::max<uint64_t>(kMiB, kFastestRate * Seconds(round_trip));
    return window_ = std::min(std::max(window_, kHeadroom * carried), most);
  }

 private:
  // This covers late acknowledgements, and lets a flow that is held back speed up.
  static constexpr uint64_t kHeadroom = 3;
  // On a short path, the waits of four processes for their cores count for more than the network.
  static constexpr Duration kShortestInterval = std::chrono::microseconds(500);
  // A reader that catches up seems faster than any link. A window to match would leave the cache.
  static constexpr double kFastestRate = 25e9;

  uint64_t bytes_ = 0;
  Instant since_;
  uint64_t window_ = 0;
};

}  // namespace weft
