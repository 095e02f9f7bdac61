#include "dataplane/base/idler.h"

namespace weft {
namespace {

// A loop that is never idle yields this often, so that programs on its core get what it has
// delivered. It does so on a core of its own too, or it would not notice that company has come.
constexpr Duration kYieldIntervalInCompany = std::chrono::microseconds(50);
constexpr Duration kYieldIntervalAlone = std::chrono::microseconds(200);

}  // namespace

bool Idler::Yield() {
  const Instant before = Now();
  if (idle_passes_ == spin_passes_ + 1) idle_since_ = before;
  last_yield_ = before;
  if (before - idle_since_ >= patience_) return false;
  if (!contention_.MayYield(before)) {
    contention_.OnSleep();
    return false;
  }
  if (company_.ShouldSleep(before)) {
    company_.OnSleep();
    return false;
  }
  YieldAndLearn(before);
  idle_passes_ = spin_passes_ + 1;
  return true;
}

bool Idler::YieldUnasked(Instant now) {
  if (!contention_.MayYield(now)) return false;
  YieldAndLearn(now);
  return true;
}

void Idler::YieldAndLearn(Instant before) {
  last_yield_ = core_.Yield(before);
  // Keeping a shared core while waiting gains nothing: the scheduler repays that time to the other
  // threads later, which doubles the round trip.
  spin_passes_ = core_.is_shared() ? 0 : spin_passes_alone_;
  contention_.OnYield(before, last_yield_);
  company_.OnYield(before, last_yield_);
  share_at_ = last_yield_ + (core_.is_shared() ? kYieldIntervalInCompany : kYieldIntervalAlone);
}

}  // namespace weft
