#pragma once

#include <cstdint>

#include "dataplane/formats/endpoint_profile.h"

namespace weft::internal {

struct Reading {
  Meter meter = Meter::kClock;
  uint64_t ticks = 0;
};

// Reads the calling thread's meter. A thread's first call chooses it: the one that
// $WEFT_PROFILE_COUNTER names, or else the CPU's cycles. One that is refused, or that stops
// working, gives way to the clock.
Reading ReadMeter();

}  // namespace weft::internal
