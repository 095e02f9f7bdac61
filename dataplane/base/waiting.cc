#include "dataplane/base/waiting.h"

#include "dataplane/base/executor.h"

namespace weft {

bool Condition::Wait(std::unique_lock<std::mutex>& lock, const std::function<bool()>& holds,
                     Instant deadline, const std::stop_token& stop) {
  Waiter waiter;
  const std::stop_callback on_stop(stop, [&waiter] { waiter.Wake(); });
  while (!holds()) {
    if (stop.stop_requested() || Now() >= deadline) return false;
    waiters_.push_back(&waiter);
    lock.unlock();
    waiter.Sleep(deadline);
    lock.lock();
    std::erase(waiters_, &waiter);
  }
  return true;
}

void Condition::NotifyAll() {
  for (Waiter* waiter : waiters_) waiter->Wake();
  waiters_.clear();
}

void Latch::Open() {
  const std::lock_guard lock(mutex_);
  open_ = true;
  opened_.NotifyAll();
}

bool Latch::Wait(Instant deadline, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  const auto is_open = [this] { return open_; };
  return opened_.Wait(lock, is_open, deadline, stop);
}

void JobMutex::lock() {
  std::unique_lock lock(mutex_);
  freed_.Wait(lock, [this] { return !held_; });
  held_ = true;
}

void JobMutex::unlock() {
  const std::lock_guard lock(mutex_);
  held_ = false;
  freed_.NotifyAll();
}

void SleepFor(Duration time, const std::stop_token& stop) {
  Latch().Wait(After(Now(), time), stop);
}

}  // namespace weft
