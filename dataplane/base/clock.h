#pragma once

#include <chrono>
#include <ctime>

namespace weft {

using Duration = std::chrono::nanoseconds;
using Instant = std::chrono::steady_clock::time_point;
inline constexpr Instant kNever = Instant::max();

inline Instant Now() { return std::chrono::steady_clock::now(); }

// It lags Now() by a few milliseconds, and is several times cheaper.
inline Instant RoughlyNow() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return Instant(std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec));
}

inline double Seconds(Duration span) { return std::chrono::duration<double>(span).count(); }

// Returns `start + span`, or kNever where that would overflow.
inline Instant After(Instant start, Duration span) {
  return span >= kNever - start ? kNever : start + span;
}

}  // namespace weft
