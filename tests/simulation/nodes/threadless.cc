// The product's threads and its ways of waiting for them, for a program that has only fibers.
#include <pthread.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "dataplane/base/executor.h"
#include "dataplane/base/idler.h"
#include "dataplane/link/rdma/wake_set.h"
#include "tests/simulation/nodes/efa_device.h"
#include "tests/simulation/nodes/world.h"

using weft::simulation::Fiber;
using weft::simulation::World;

namespace weft {

// Nothing can happen while a fiber spins, so after its first spin it yields or sleeps at once.
bool Idler::Yield() {
  using simulation::microseconds;
  World& world = World::Get();
  spin_passes_ = 0;
  const bool yields = patience_ > Duration() && world.OneIn(4);
  if (yields) world.Sleep(world.Between(microseconds(10), microseconds(1000)));
  last_yield_ = world.now();
  return yields;
}

// Fibers share no core.
bool Idler::YieldUnasked(Instant /*now*/) {
  share_at_ = kNever;
  return false;
}

Status StartExecutor() { return {}; }

// No job waits for a thread here. Fibers are used again, because each has a stack to fault in.
void PostJob(TenantId /*tenant*/, JobKind /*kind*/, std::function<void()> job) {
  static std::deque<std::function<void()>> ready;
  static std::vector<Fiber*> idle;
  World& world = World::Get();
  ready.push_back(std::move(job));
  if (!idle.empty()) {
    world.Wake(*idle.back());
    return idle.pop_back();
  }
  world.Spawn([&world] {
    for (Fiber* const self = &world.running();;) {
      while (!ready.empty()) {
        const std::function<void()> next = std::move(ready.front());
        ready.pop_front();
        next();
      }
      idle.push_back(self);
      while (std::ranges::count(idle, self) != 0) world.Poll({}, kNever);
    }
  });
}

// Any fiber may wait as a job does.
struct Job {
  Fiber& fiber;
};

Waiter::Waiter()
    : job_([] {
        static std::map<const Fiber*, Job> jobs;
        Fiber& fiber = World::Get().running();
        return &jobs.try_emplace(&fiber, Job{fiber}).first->second;
      }()) {}

void Waiter::Sleep(Instant deadline) { World::Get().Poll({}, deadline); }

void Waiter::Wake() { World::Get().Wake(job_->fiber); }

namespace {

// Who last got ready to sleep on each set, and when its timer rings.
struct WakeSetSleeper {
  void Wake() const {
    if (fiber != nullptr) World::Get().Wake(*fiber);
  }

  Fiber* fiber = nullptr;
  Instant due = kNever;
};

WakeSetSleeper& SleeperOn(const WakeSet* set) {
  static std::map<const WakeSet*, WakeSetSleeper> sleepers;
  return sleepers[set];
}

}  // namespace

// A real set has a timerfd, which would keep real time. This one has no descriptors at all.
Result<std::shared_ptr<WakeSet>> WakeSet::Create() {
  auto set = std::make_shared<WakeSet>();
  SleeperOn(set.get()) = {};
  return set;
}

bool WakeSet::Watch(int fd) {
  simulation::EfaDevice::watchers[fd] = [&sleeper = SleeperOn(this)] { sleeper.Wake(); };
  return true;
}

void WakeSet::SetTimer(Instant when) {
  World& world = World::Get();
  WakeSetSleeper& sleeper = SleeperOn(this);
  if (std::exchange(sleeper.due, when) == when || when == kNever) return;
  world.After(std::max(when, world.now()) - world.now(), [&sleeper, when] {
    if (sleeper.due != when) return;
    sleeper.due = kNever;
    sleeper.Wake();
  });
}

void WakeSet::Clear() { SleeperOn(this).fiber = &World::Get().running(); }

void WakeSet::Ring() { SleeperOn(this).Wake(); }

}  // namespace weft

namespace {

std::map<const pthread_cond_t*, Fiber*>& FibersByCondition() {
  static std::map<const pthread_cond_t*, Fiber*> fibers;
  return fibers;
}

}  // namespace

// These take the place of the C library's, under std::condition_variable. The product's one use is
// in the poller's queue of calls, where each caller waits on a condition of its own.
// NOLINTBEGIN(readability-identifier-naming)
#pragma GCC visibility push(default)
extern "C" {

int pthread_cond_wait(pthread_cond_t* condition, pthread_mutex_t* mutex) {
  World& world = World::Get();
  weft::simulation::Require(FibersByCondition().emplace(condition, &world.running()).second,
                            "the simulation allows only one waiter on a condition variable");
  pthread_mutex_unlock(mutex);
  world.Poll({}, weft::kNever);
  FibersByCondition().erase(condition);
  return pthread_mutex_lock(mutex);
}

int pthread_cond_signal(pthread_cond_t* condition) noexcept {
  const auto found = FibersByCondition().find(condition);
  if (found != FibersByCondition().end()) World::Get().Wake(*found->second);
  return 0;
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)
