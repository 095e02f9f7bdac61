#pragma once

#include <atomic>
#include <memory>

#include "dataplane/base/clock.h"
#include "dataplane/base/unique_fd.h"
#include "weft/status.h"

namespace weft {

// All that can wake one sleeper, behind one descriptor: completion channels, a timer and a bell.
// To sleep: Clear(), arm the sources, look for work once more, then wait on descriptor().
class WakeSet {
 public:
  static Result<std::shared_ptr<WakeSet>> Create();

  int descriptor() const { return epoll_.get(); }

  // Each new event on `fd` wakes the sleeper, until `fd` is closed.
  [[nodiscard]] bool Watch(int fd);
  void SetTimer(Instant when);
  void Clear();

  // Any thread may call Ring and Notify.
  void Ring();
  // Rings, and leaves a notice that a thread which is awake sees without a system call.
  void Notify() {
    notice_.store(true, std::memory_order_release);
    Ring();
  }

  bool has_notice() const { return notice_.load(std::memory_order_relaxed); }
  bool TakeNotice() { return has_notice() && notice_.exchange(false, std::memory_order_acquire); }

 private:
  UniqueFd epoll_;
  UniqueFd bell_;
  UniqueFd timer_;
  Instant timer_due_ = kNever;
  std::atomic<bool> notice_{false};
};

}  // namespace weft
