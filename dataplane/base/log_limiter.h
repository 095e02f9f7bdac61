// Bounds the rate of a log line that others can cause at will.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "dataplane/base/clock.h"

namespace weft {

// Lets a burst of lines through, and then one for each interval. Thread-safe.
//
//   if (const auto skipped = limiter.Admit()) spdlog::warn("refused {}{}", what, *skipped);
class LogLimiter {
 public:
  LogLimiter() = default;
  LogLimiter(Duration interval, int burst) : interval_(interval), burst_(burst) {}

  // Returns nothing if the line is to be left out. Otherwise it returns words to end the line with,
  // which tell how many were left out since the last one, and are empty if none was.
  std::optional<std::string> Admit(Instant now = Now()) {
    const std::lock_guard lock(mutex_);
    const Instant paid_until = std::max(paid_until_, now) + interval_;
    if (paid_until - now > burst_ * interval_) {
      ++skipped_;
      return std::nullopt;
    }
    paid_until_ = paid_until;
    if (skipped_ == 0) return std::string();
    return " (and " + std::to_string(std::exchange(skipped_, 0)) + " more that were not logged)";
  }

 private:
  const Duration interval_ = std::chrono::seconds(10);
  const int burst_ = 5;
  std::mutex mutex_;
  Instant paid_until_ = Instant::min();  // Each line that is let through costs one interval.
  uint64_t skipped_ = 0;
};

}  // namespace weft
