#include "dataplane/base/shared_clock.h"

#include <ctime>

namespace weft {
namespace {

int64_t Read(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return (std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec)).count();
}

}  // namespace

ClockSample ClockSample::Take() {
  // The coarse clocks step together, so within one step their difference has no noise. A clock that
  // a preloaded library supplies may never stand still, and ClockLead copes with a noisy sample.
  constexpr int kAttempts = 4;
  for (int attempt = 1;; ++attempt) {
    const int64_t step = Read(CLOCK_MONOTONIC_COARSE);
    const int64_t wall = Read(CLOCK_REALTIME_COARSE);
    if (Read(CLOCK_MONOTONIC_COARSE) == step || attempt == kAttempts) {
      return {Read(CLOCK_MONOTONIC), wall - step};
    }
  }
}

Duration ClockLead(const ClockSample& before, const ClockSample& theirs, const ClockSample& after) {
  const int64_t least = theirs.monotonic_ns - after.monotonic_ns;
  const int64_t most = theirs.monotonic_ns - before.monotonic_ns;
  const int64_t exact = before.wall_lead_ns - theirs.wall_lead_ns;
  const bool steady = before.wall_lead_ns == after.wall_lead_ns;
  return Duration(steady && least <= exact && exact <= most ? exact : least);
}

}  // namespace weft
