// Ways to wait that cost a job of the executor no thread. Other threads may use them too, and
// block.
#pragma once

#include <functional>
#include <mutex>
#include <stop_token>
#include <vector>

#include "dataplane/base/clock.h"

namespace weft {

class Waiter;

// A condition variable. Its users agree on one mutex, and hold it for every call.
class Condition {
 public:
  // Lets go of `lock` until `holds()`, `deadline` or `stop`. Returns `holds()`.
  bool Wait(std::unique_lock<std::mutex>& lock, const std::function<bool()>& holds,
            Instant deadline = kNever, const std::stop_token& stop = {});
  void NotifyAll();

 private:
  std::vector<Waiter*> waiters_;
};

// Something that happens once. Whoever has seen it happen may destroy it.
class Latch {
 public:
  void Open();
  // Returns true once it is open, or false if `deadline` or `stop` comes first.
  bool Wait(Instant deadline = kNever, const std::stop_token& stop = {});

 private:
  std::mutex mutex_;
  Condition opened_;
  bool open_ = false;
};

// A mutex that a job may hold while it waits.
class JobMutex {
 public:
  // NOLINTBEGIN(readability-identifier-naming): std::lock_guard needs these names.
  void lock();
  void unlock();
  // NOLINTEND(readability-identifier-naming)

 private:
  std::mutex mutex_;
  Condition freed_;
  bool held_ = false;
};

// The sleep ends early if `stop` is requested.
void SleepFor(Duration time, const std::stop_token& stop = {});

}  // namespace weft
