#pragma once

#include <cstdint>

#include "dataplane/base/busy_company.h"
#include "dataplane/base/clock.h"
#include "dataplane/base/core_contention.h"
#include "weft/core_sharing.h"

namespace weft {

// What a polling loop does when it finds no work: spin, then yield, then ask to sleep.
// Spinning stops by itself while other threads want this core, as one of them may be the very
// thread that we wait for. Yielding stops while one of them would keep the core for long.
class Idler {
 public:
  // An answer from another core comes within this many passes, and a yield would delay it.
  static constexpr uint32_t kSpinPasses = 256;

  // `patience` is how long to stay awake without work.
  explicit Idler(Duration patience, uint32_t spin_passes_alone = kSpinPasses)
      : patience_(patience), spin_passes_alone_(spin_passes_alone) {}

  void OnWork() { idle_passes_ = 0; }

  // Returns whether to go on polling. If not, the caller sleeps and then calls OnWork. It reads the
  // clock only once it has stopped spinning.
  bool OnIdle() {
    if (++idle_passes_ > spin_passes_) return Yield();
    Relax();
    return true;
  }

  // Yields now and then, for a loop that may never be idle for long. Else a program on this core
  // waits a whole time slice for what the loop has given it. True if time has passed.
  bool YieldIfDue(Instant now) { return now >= share_at_ && YieldUnasked(now); }

  // For a loop that serves others. What ends a silence usually comes alone, and whoever waits for
  // it on this core should not wait for another pass too. Call it before OnWork.
  void HandOverIfIdle() {
    if (yielding() && core_.is_shared()) share_at_ = {};
  }

  // Whether the last OnIdle read the clock, and what it read.
  bool yielding() const { return idle_passes_ > spin_passes_; }
  Instant last_yield() const { return last_yield_; }

 private:
  static void Relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }

  bool Yield();
  bool YieldUnasked(Instant now);
  void YieldAndLearn(Instant before);

  Duration patience_;
  uint32_t spin_passes_alone_;
  uint32_t idle_passes_ = 0;
  uint32_t spin_passes_ = spin_passes_alone_;
  internal::CoreSharing core_;
  CoreContention contention_;
  BusyCompany company_;
  Instant share_at_;
  Instant idle_since_;
  Instant last_yield_;
};

}  // namespace weft
