#include "dataplane/link/rdma/background.h"

#include <pthread.h>

#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <map>
#include <mutex>
#include <thread>

#include "dataplane/link/rdma/rdma_fabric.h"

namespace weft {
namespace {

// It holds at most a few jobs for each live object, which bounds its queue.
class Background {
 public:
  // Never destroyed, because objects may be dropped while the process exits.
  static Background& Get() {
    static auto* const kInstance = new Background;
    return *kInstance;
  }

  void Add(std::function<void()> job, Duration delay) {
    const std::lock_guard lock(mutex_);
    jobs_.emplace(Now() + delay, std::move(job));
    changed_.notify_all();
  }

  void AwaitIdle(bool then_stop) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return stopped_ || (!running_ && !HasDueJob()); });
    stopped_ |= then_stop;
  }

 private:
  Background() {
    std::thread([this] { Run(); }).detach();
    // No job may be inside a library while that library is being unloaded.
    std::atexit([] { Get().AwaitIdle(true); });
  }

  bool HasDueJob() const { return !jobs_.empty() && jobs_.begin()->first <= Now(); }

  void Run() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    pthread_setname_np(pthread_self(), "weft-rdma");

    std::unique_lock lock(mutex_);
    while (!stopped_) {
      if (jobs_.empty()) {
        changed_.wait(lock);
      } else if (const Instant due = jobs_.begin()->first; due > Now()) {
        changed_.wait_until(lock, due);
      } else {
        std::function<void()> job = std::move(jobs_.extract(jobs_.begin()).mapped());
        running_ = true;
        lock.unlock();
        job();
        job = nullptr;  // What it holds may add jobs as it goes.
        lock.lock();
        running_ = false;
        changed_.notify_all();
      }
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::multimap<Instant, std::function<void()>> jobs_;
  bool running_ = false;
  bool stopped_ = false;
};

}  // namespace

void StartBackgroundThread() { Background::Get(); }

void RunInBackground(std::function<void()> job, Duration delay) {
  Background::Get().Add(std::move(job), delay);
}

void AwaitRdmaCleanup() { Background::Get().AwaitIdle(false); }

}  // namespace weft
