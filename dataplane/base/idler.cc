#include "dataplane/base/idler.h"

#include <sched.h>

#include <bit>

namespace weft {
namespace {

// A yield that takes longer than this ran another thread.
constexpr Duration kLonelyYield = std::chrono::nanoseconds(1500);
constexpr uint32_t kLonelyYieldsBeforeSpinning = 32;

// A yield to a thread that only computes costs its whole time slice, whereas a sleeper that is
// woken gets the core back at once. So after a few such yields we sleep in place of yielding for a
// while.
constexpr Duration kCostlyYield = std::chrono::microseconds(700);
constexpr uint32_t kRecentYields = 0xff;
constexpr int kCostlyYieldsBeforeSleeping = 3;
constexpr Duration kSleepAtOnce = std::chrono::milliseconds(100);

constexpr Duration kShareInCompany = std::chrono::microseconds(50);
constexpr Duration kShareAlone = std::chrono::microseconds(200);

}  // namespace

bool Idler::Yield() {
  const Instant before = Now();
  if (idle_passes_ == spin_passes_ + 1) idle_since_ = before;
  last_yield_ = before;
  if (before - idle_since_ >= patience_ || before < sleep_at_once_until_) return false;
  YieldAndLearn(before);
  idle_passes_ = spin_passes_ + 1;
  return true;
}

bool Idler::YieldUnasked(Instant now) {
  if (now < sleep_at_once_until_) return false;
  YieldAndLearn(now);
  return true;
}

void Idler::YieldAndLearn(Instant before) {
  sched_yield();
  last_yield_ = Now();
  const Duration away = last_yield_ - before;
  if (away < kLonelyYield) {
    // It says nothing of the cost: the scheduler ignores yields until we have had our share.
    if (++lonely_yields_ >= kLonelyYieldsBeforeSpinning) spin_passes_ = kSpinPasses;
  } else {
    lonely_yields_ = spin_passes_ = 0;
    const bool costly = away >= kCostlyYield;
    costly_yields_ = (costly_yields_ << 1 | (costly ? 1 : 0)) & kRecentYields;
    if (costly && std::popcount(costly_yields_) >= kCostlyYieldsBeforeSleeping) {
      sleep_at_once_until_ = last_yield_ + kSleepAtOnce;
    }
  }
  share_at_ = last_yield_ + (spin_passes_ == 0 ? kShareInCompany : kShareAlone);
}

}  // namespace weft
