// Comparing times between two processes of one node. Each may be in a time namespace of its own,
// which shifts its monotonic clock by a constant.
#pragma once

#include <cstdint>

#include "dataplane/base/clock.h"

namespace weft {

struct ClockSample {
  static ClockSample Take();

  int64_t monotonic_ns = 0;
  // The wall clock less the monotonic one. No namespace shifts the wall clock, so two processes'
  // values differ by exactly their offset, unless somebody set the time in between.
  int64_t wall_lead_ns = 0;
};

// How far the clock that gave `theirs` is ahead of ours, which gave the other two before and after
// it. Where that cannot be told exactly it errs low, so that a deadline which is passed on comes
// early rather than late.
Duration ClockLead(const ClockSample& before, const ClockSample& theirs, const ClockSample& after);

}  // namespace weft
