#include "dataplane/base/executor.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <deque>
#include <map>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "dataplane/base/check.h"
#include "dataplane/base/fair_share.h"
#include "dataplane/base/fiber.h"
#include "dataplane/base/thread.h"

namespace weft {

struct Job {
  // The job changes these itself while it runs. The executor reads them at other times.
  TenantId tenant = kNodeTenant;
  JobKind kind = JobKind::kQuick;
  Instant sleeps_until;
  std::function<void()> body;
  std::unique_ptr<Fiber> fiber;

  // The executor's lock guards both of these.
  bool asleep = false;
  bool woken_early = false;
};

namespace {

constexpr size_t kKinds = 4;
// The other kinds cannot take these, so slow jobs never hold up a withdrawal.
constexpr uint64_t kThreadsPerKind = 4;
// These serve the reserves of tenants that come while others hold all the threads of a kind.
constexpr uint64_t kSpareThreads = 8;
constexpr size_t kThreads = kKinds * kThreadsPerKind + kSpareThreads;
// Keeping some stacks saves mapping one for each job, and the rest are given back after a burst.
constexpr size_t kMaxIdleFibers = 32;

// Null unless this thread is running a job that can pause.
thread_local Job* running_job = nullptr;

// The jobs of one kind that are ready to run, and the threads that their tenants hold.
class JobQueue {
 public:
  uint64_t threads_held() const { return threads_.used(); }

  void Push(Job* job) {
    std::deque<Job*>& jobs = ready_[job->tenant];
    if (jobs.empty()) {
      threads_.SetTenant(job->tenant);
      turns_.push_back(job->tenant);
    }
    jobs.push_back(job);
  }

  // The first job of the first tenant in turn that may have one more thread, or null.
  Job* Pop() {
    const auto turn =
        std::ranges::find_if(turns_, [&](TenantId tenant) { return threads_.Room(tenant) > 0; });
    if (turn == turns_.end()) return nullptr;
    const TenantId tenant = *turn;
    turns_.erase(turn);
    threads_.Take(tenant);
    std::deque<Job*>& jobs = ready_[tenant];
    Job* const job = jobs.front();
    jobs.pop_front();
    if (jobs.empty()) {
      ready_.erase(tenant);
    } else {
      turns_.push_back(tenant);
    }
    return job;
  }

  void GiveBackThread(TenantId tenant) {
    threads_.GiveBack(tenant);
    if (threads_.held(tenant) == 0 && !ready_.contains(tenant)) threads_.RemoveTenant(tenant);
  }

 private:
  FairShare threads_{kThreadsPerKind, FairShare::Bound::kElastic};
  std::map<TenantId, std::deque<Job*>> ready_;
  std::deque<TenantId> turns_;
};

class Executor {
 public:
  // It is never destroyed, because jobs may be posted while the process exits.
  static Executor& Get() {
    static auto* const kInstance = new Executor;
    return *kInstance;
  }

  Status Start() {
    const std::lock_guard lock(mutex_);
    for (; started_ <= kThreads; ++started_) {
      WEFT_ASSIGN_OR_RETURN(std::thread thread,
                            started_ == 0 ? StartQuietThread("weft-timer", [this] { KeepTime(); })
                                          : StartQuietThread("weft-worker", [this] { Work(); }));
      thread.detach();
    }
    return {};
  }

  void Post(Job* job) {
    const std::lock_guard lock(mutex_);
    MakeReady(job);
  }

  void Wake(Job* job) {
    const std::lock_guard lock(mutex_);
    if (!job->asleep) {
      job->woken_early = true;
      return;
    }
    sleeping_.erase({job->sleeps_until, job});
    MakeReady(job);
  }

 private:
  struct Worker {
    std::condition_variable has_job;
    Job* job = nullptr;
  };

  JobQueue& QueueOf(JobKind kind) { return queues_[static_cast<size_t>(kind)]; }

  void MakeReady(Job* job) {
    job->asleep = false;
    QueueOf(job->kind).Push(job);
    Dispatch();
  }

  bool HasSpareThread() const {
    uint64_t spares_held = 0;
    for (const JobQueue& queue : queues_) {
      spares_held += std::max(queue.threads_held(), kThreadsPerKind) - kThreadsPerKind;
    }
    return spares_held < kSpareThreads;
  }

  void Dispatch() {
    for (JobQueue& queue : queues_) {
      while (!idle_.empty() && (queue.threads_held() < kThreadsPerKind || HasSpareThread())) {
        Job* const job = queue.Pop();
        if (job == nullptr) break;
        // The thread that worked last goes first, so that a quiet gateway touches few stacks and
        // heaps.
        idle_.back()->job = job;
        idle_.back()->has_job.notify_one();
        idle_.pop_back();
      }
    }
  }

  void Work() {
    // A fault must reach its handler: the kernel kills a process that has the signal blocked.
    sigset_t faults;
    sigemptyset(&faults);
    sigaddset(&faults, SIGBUS);
    sigaddset(&faults, SIGSEGV);
    pthread_sigmask(SIG_UNBLOCK, &faults, nullptr);

    Worker self;
    std::unique_lock lock(mutex_);
    idle_.push_back(&self);
    for (;;) {
      Dispatch();
      self.has_job.wait(lock, [&] { return self.job != nullptr; });
      Job* const job = std::exchange(self.job, nullptr);
      const TenantId tenant = job->tenant;
      const JobKind kind = job->kind;
      lock.unlock();
      const bool ended = Run(job);
      lock.lock();
      QueueOf(kind).GiveBackThread(tenant);
      idle_.push_back(&self);
      if (!ended) PutToSleep(job);
    }
  }

  // Runs the job until it pauses or ends. Returns true, and deletes the job, if it has ended.
  bool Run(Job* job) {
    if (job->fiber == nullptr) {
      job->fiber = TakeFiber();
      if (job->fiber == nullptr) {
        // With no memory for a stack it runs on this thread's, and keeps the thread when it waits.
        std::unique_ptr<Job>(job)->body();
        return true;
      }
      job->fiber->Assign(std::exchange(job->body, nullptr));
    }
    running_job = job;
    const bool ended = job->fiber->Resume();
    running_job = nullptr;
    if (ended) KeepFiber(std::move(std::unique_ptr<Job>(job)->fiber));
    return ended;
  }

  std::unique_ptr<Fiber> TakeFiber() {
    if (const std::lock_guard lock(fibers_mutex_); !idle_fibers_.empty()) {
      std::unique_ptr<Fiber> fiber = std::move(idle_fibers_.back());
      idle_fibers_.pop_back();
      return fiber;
    }
    return Fiber::Create();
  }

  void KeepFiber(std::unique_ptr<Fiber> fiber) {
    const std::lock_guard lock(fibers_mutex_);
    if (idle_fibers_.size() < kMaxIdleFibers) idle_fibers_.push_back(std::move(fiber));
  }

  void PutToSleep(Job* job) {
    if (std::exchange(job->woken_early, false) || job->sleeps_until <= Now()) return MakeReady(job);
    job->asleep = true;
    if (job->sleeps_until < NextDeadline()) deadline_changed_.notify_one();
    sleeping_.emplace(job->sleeps_until, job);
  }

  Instant NextDeadline() const { return sleeping_.empty() ? kNever : sleeping_.begin()->first; }

  void KeepTime() {
    std::unique_lock lock(mutex_);
    for (;;) {
      while (NextDeadline() <= Now())
        MakeReady(sleeping_.extract(sleeping_.begin()).value().second);
      deadline_changed_.wait_until(lock, NextDeadline());
    }
  }

  std::mutex mutex_;
  size_t started_ = 0;
  std::array<JobQueue, kKinds> queues_;
  std::vector<Worker*> idle_;
  std::set<std::pair<Instant, Job*>> sleeping_;
  std::condition_variable deadline_changed_;

  std::mutex fibers_mutex_;
  std::vector<std::unique_ptr<Fiber>> idle_fibers_;
};

// It must not be inlined, or a caller that has paused could look at the variable of its earlier
// thread.
[[gnu::noinline]] Job* RunningJob() { return running_job; }

void Pause(Job& job, Instant until) {
  job.sleeps_until = until;
  job.fiber->Pause();
}

}  // namespace

Status StartExecutor() { return Executor::Get().Start(); }

void PostJob(TenantId tenant, JobKind kind, std::function<void()> job) {
  Executor::Get().Post(new Job{.tenant = tenant, .kind = kind, .body = std::move(job)});
}

TenantId this_job::tenant() {
  const Job* const job = RunningJob();
  return job != nullptr ? job->tenant : kNodeTenant;
}

void this_job::ContinueAs(TenantId tenant, JobKind kind) {
  Job* const job = RunningJob();
  if (job == nullptr || (job->tenant == tenant && job->kind == kind)) return;
  job->tenant = tenant;
  job->kind = kind;
  Pause(*job, {});
}

void this_job::Yield() {
  if (Job* const job = RunningJob()) Pause(*job, {});
}

Waiter::Waiter() : job_(RunningJob()) {}

void Waiter::Sleep(Instant deadline) {
  if (job_ != nullptr) return Pause(*job_, deadline);
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, deadline, [this] { return std::exchange(woken_, false); });
}

void Waiter::Wake() {
  if (job_ != nullptr) return Executor::Get().Wake(job_);
  const std::lock_guard lock(mutex_);
  woken_ = true;
  changed_.notify_one();
}

}  // namespace weft
