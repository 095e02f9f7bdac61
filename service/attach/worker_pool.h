#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace weft::attach {

// Runs jobs in order on up to `max_threads` threads, each started when first needed. The queue's
// bound is its users': each connection has a fixed number of jobs outstanding at most.
class WorkerPool {
 public:
  WorkerPool(std::string thread_name, size_t max_threads)
      : thread_name_(std::move(thread_name)), max_threads_(max_threads) {}
  ~WorkerPool() { Stop(); }

  void Post(std::function<void()> job);

  // Waits for the jobs that have started, and drops the others, now and from now on.
  void Stop();

 private:
  void Work();

  const std::string thread_name_;
  const size_t max_threads_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> jobs_;
  std::vector<std::thread> threads_;
  size_t idle_threads_ = 0;
  bool stopped_ = false;
};

}  // namespace weft::attach
