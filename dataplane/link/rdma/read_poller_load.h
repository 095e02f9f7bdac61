#pragma once

#include <cstdint>

namespace weft {

// How busy a thread that only posts and polls reads is. Its loop reads no clock, so it counts.
struct ReadPollerLoad {
  uint64_t working_passes = 0;
  uint64_t idle_passes = 0;
};

}  // namespace weft
