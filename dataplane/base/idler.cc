#include "dataplane/base/idler.h"

#include <bit>

namespace weft {
namespace {

// A yield to a thread that only computes costs its whole time slice, whereas a sleeper that is
// woken gets the core back at once. So after a few such yields we sleep in place of yielding for a
// while.
constexpr Duration kCostlyYield = std::chrono::microseconds(700);
constexpr uint32_t kRecentYields = 0xff;
constexpr int kCostlyYieldsBeforeSleeping = 3;
constexpr Duration kSleepAtOnce = std::chrono::milliseconds(100);

// A loop that is never idle yields this often, so that programs on its core get what it has
// delivered. It does so on a core of its own too, or it would not notice that company has come.
constexpr Duration kYieldIntervalInCompany = std::chrono::microseconds(50);
constexpr Duration kYieldIntervalAlone = std::chrono::microseconds(200);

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
  last_yield_ = core_.Yield(before);
  // Keeping a shared core while waiting gains nothing: the scheduler repays that time to the other
  // threads later, which doubles the round trip.
  spin_passes_ = core_.is_shared() ? 0 : kSpinPasses;
  if (core_.last_yield_ran_another()) {
    const bool costly = last_yield_ - before >= kCostlyYield;
    costly_yields_ = (costly_yields_ << 1 | (costly ? 1 : 0)) & kRecentYields;
    if (costly && std::popcount(costly_yields_) >= kCostlyYieldsBeforeSleeping) {
      sleep_at_once_until_ = last_yield_ + kSleepAtOnce;
    }
  }
  share_at_ = last_yield_ + (core_.is_shared() ? kYieldIntervalInCompany : kYieldIntervalAlone);
}

}  // namespace weft
