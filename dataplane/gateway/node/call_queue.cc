#include "dataplane/gateway/node/call_queue.h"

#include <sys/eventfd.h>

namespace weft::gateway {

void CallQueue::Call(const std::function<void()>& function) {
  Waiting waiting{.function = function};
  std::unique_lock lock(mutex_);
  queued_.push_back(&waiting);
  has_calls_.store(true);
  // The poller that this wakes may take our core, and must not then find the lock taken.
  lock.unlock();
  eventfd_write(event_fd_.get(), 1);
  lock.lock();
  waiting.finished.wait(lock, [&] { return waiting.done; });
}

void CallQueue::Release(std::shared_ptr<const void> held) {
  const std::lock_guard lock(mutex_);
  to_release_.push_back(std::move(held));
  has_calls_.store(true);
  eventfd_write(event_fd_.get(), 1);
}

void CallQueue::RunCalls() {
  std::vector<std::shared_ptr<const void>> released;
  {
    const std::lock_guard lock(mutex_);
    std::swap(queued_, running_);
    std::swap(to_release_, released);
    has_calls_.store(false);
  }
  released.clear();
  for (const Waiting* waiting : running_) waiting->function();
  const std::lock_guard lock(mutex_);
  for (Waiting* waiting : running_) {
    waiting->done = true;
    waiting->finished.notify_one();
  }
  running_.clear();
}

void CallQueue::ClearWakeups() {
  eventfd_t count = 0;
  eventfd_read(event_fd_.get(), &count);
}

}  // namespace weft::gateway
