#include "dataplane/base/idler.h"

#include <sched.h>

namespace weft {
namespace {

// A yield that takes longer than this ran another thread.
constexpr Duration kLonelyYield = std::chrono::nanoseconds(1500);
constexpr uint32_t kLonelyYieldsBeforeSpinning = 32;

}  // namespace

bool Idler::Yield() {
  const Instant before = Now();
  if (idle_passes_ == spin_passes_ + 1) idle_since_ = before;
  last_yield_ = before;
  if (before - idle_since_ >= patience_) return false;

  sched_yield();
  last_yield_ = Now();
  lonely_yields_ = last_yield_ - before < kLonelyYield ? lonely_yields_ + 1 : 0;
  if (lonely_yields_ == 0) spin_passes_ = 0;
  if (lonely_yields_ >= kLonelyYieldsBeforeSpinning) spin_passes_ = kSpinPasses;
  idle_passes_ = spin_passes_ + 1;
  return true;
}

}  // namespace weft
