#include "service/attach/worker_pool.h"

#include <pthread.h>

#include <system_error>

namespace weft::attach {

void WorkerPool::Post(std::function<void()> job) {
  const std::lock_guard lock(mutex_);
  if (stopped_) return;
  jobs_.push_back(std::move(job));
  changed_.notify_one();
  if (jobs_.size() <= idle_threads_ || threads_.size() == max_threads_) return;
  try {
    threads_.emplace_back([this] { Work(); });
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // At the limit on threads, the job waits for a busy one, or for the next Post to try again.
  }
}

void WorkerPool::Stop() {
  std::vector<std::thread> threads;
  std::deque<std::function<void()>> dropped;
  {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
    threads.swap(threads_);
    dropped.swap(jobs_);
  }
  changed_.notify_all();
  for (std::thread& thread : threads) thread.join();
}

void WorkerPool::Work() {
  pthread_setname_np(pthread_self(), thread_name_.c_str());
  std::unique_lock lock(mutex_);
  while (true) {
    ++idle_threads_;
    changed_.wait(lock, [this] { return stopped_ || !jobs_.empty(); });
    --idle_threads_;
    if (stopped_) return;
    std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job();
    job = nullptr;  // What it captured may be slow to destroy.
    lock.lock();
  }
}

}  // namespace weft::attach
