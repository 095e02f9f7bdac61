// A thread for what is too slow for the poller. It starts with the first task.
#pragma once

#include <pthread.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace weft::poller {

class Worker {
 public:
  ~Worker() { Finish(); }

  // Tasks run in order. The caller bounds their number.
  void Post(std::function<void()> task) {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    if (!finishing_ && !thread_.joinable()) thread_ = std::thread([this] { Run(); });
    changed_.notify_one();
  }

  // Runs what is queued, and ends the thread. Later tasks never run.
  void Finish() {
    std::unique_lock lock(mutex_);
    finishing_ = true;
    changed_.notify_one();
    std::thread thread = std::move(thread_);
    lock.unlock();
    if (thread.joinable()) thread.join();
  }

 private:
  void Run() {
    pthread_setname_np(pthread_self(), "weft-registrar");
    for (;;) {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [this] { return finishing_ || !tasks_.empty(); });
      if (tasks_.empty()) return;
      const std::function<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  bool finishing_ = false;
  std::thread thread_;
};

}  // namespace weft::poller
