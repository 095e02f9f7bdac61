// Sleeping on shared memory without losing a wake-up, and without a fence for each message.
//
//   sleeper: Raise each flag; SleepBarrier; look for work once more; sleep on the sockets
//   waker:   publish work; Doorbell::RingIfAsleep
//
// The barrier is membarrier(2), which fences the wakers' cores on their behalf. A process that is
// denied it fences for itself as a waker, and asks its wakers to do so as a sleeper. So does one
// that sleeps often, since the barrier interrupts every core that runs a waker.
#pragma once

#include <atomic>
#include <cstdint>

#include "dataplane/base/bytes.h"
#include "dataplane/ring/wake_hints.h"

namespace weft {

// Lets this process wake others without fencing. It can take milliseconds, so call it off the
// data path; until it returns, wakers here fence.
void EnableCheapWakeups();

// Orders the raising of flags before the last look for work. It must reach all cores unless the
// wakers of all those flags fence.
void SleepBarrier(bool all_cores = true);

class alignas(2 * kCacheLine) SleepFlag {
 public:
  // Wakers fence until the sleeper calls this, which it does only while it is awake.
  void SpareWakers();
  // Raises the flag and has wakers fence again. Returns whether they had been spared.
  bool RaiseAndAskForFences() { return (bits_.exchange(kAsleep) & kNoFenceNeeded) != 0; }
  void Raise() { bits_.fetch_or(kAsleep, std::memory_order_relaxed); }
  void Lower() { bits_.fetch_and(~kAsleep, std::memory_order_relaxed); }
  bool raised() const { return (bits_.load(std::memory_order_relaxed) & kAsleep) != 0; }

 private:
  friend class Doorbell;
  friend void EnableCheapWakeups();
  static constexpr uint32_t kAsleep = 1;
  static constexpr uint32_t kNoFenceNeeded = 2;

  std::atomic<uint32_t> bits_{0};
};

// The waker's view of one sleeper: its flag, and our end of a socket pair. It owns neither.
class Doorbell {
 public:
  Doorbell() = default;
  Doorbell(SleepFlag* flag, int socket) : flag_(flag), socket_(socket) {}

  // Each ring then sets the wake hint that the sleeper has published.
  void HintToo(WakeHints& wake_hints, const std::atomic<uint32_t>& bit) {
    wake_hints_ = &wake_hints;
    hint_bit_ = &bit;
  }

  void RingIfAsleep() const {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (flag_->bits_.load(std::memory_order_relaxed) != quiet_bits_.load(std::memory_order_relaxed))
        [[unlikely]] {
      FenceAndRing();
    }
  }

  // The other half of SleepBarrier, for a thread that publishes and then looks at a flag of its own
  // process.
  static void WakerBarrier() {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (quiet_bits_.load(std::memory_order_relaxed) != SleepFlag::kNoFenceNeeded) {
      std::atomic_thread_fence(std::memory_order_seq_cst);
    }
  }

  // Wakes whoever sleeps on the other end of `socket`. Never blocks.
  static void Ring(int socket);
  // Discards the rings that have arrived on `socket`, up to a bound. False if it has hung up.
  static bool Drain(int socket);

 private:
  friend void EnableCheapWakeups();
  void FenceAndRing() const;

  // The one value of a flag that asks nothing of a waker. None does until we are registered.
  static inline std::atomic<uint32_t> quiet_bits_{~0U};

  SleepFlag* flag_ = nullptr;
  int socket_ = -1;
  WakeHints* wake_hints_ = nullptr;
  const std::atomic<uint32_t>* hint_bit_ = nullptr;
};

}  // namespace weft
