#pragma once

#include <chrono>

namespace weft {

using Duration = std::chrono::nanoseconds;
using Instant = std::chrono::steady_clock::time_point;
inline constexpr Instant kNever = Instant::max();

inline Instant Now() { return std::chrono::steady_clock::now(); }

// `start + span`, saturating at kNever.
inline Instant After(Instant start, Duration span) {
  return span >= kNever - start ? kNever : start + span;
}

}  // namespace weft
