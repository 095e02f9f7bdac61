// Runs other threads' functions on the poller thread. Each caller waits, so there are never more
// queued than there are threads.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "dataplane/base/unique_fd.h"

namespace weft::gateway {

class CallQueue {
 public:
  explicit CallQueue(UniqueFd event_fd) : event_fd_(std::move(event_fd)) {}

  // Returns once `function` has run.
  void Call(const std::function<void()>& function);

  // Lets go of `held` on the poller, and does not wait for that.
  void Release(std::shared_ptr<const void> held);

  // Only the poller may call the remaining methods.
  bool has_calls() const { return has_calls_.load(std::memory_order_relaxed); }
  void RunCalls();
  // It is readable once a call is queued, until ClearWakeups.
  int wait_descriptor() const { return event_fd_.get(); }
  void ClearWakeups();

 private:
  struct Waiting {
    const std::function<void()>& function;
    bool done = false;
    std::condition_variable finished;
  };

  UniqueFd event_fd_;
  std::atomic<bool> has_calls_{false};
  std::mutex mutex_;
  std::vector<Waiting*> queued_;
  std::vector<Waiting*> running_;
  std::vector<std::shared_ptr<const void>> to_release_;
};

}  // namespace weft::gateway
