#include "dataplane/library/wait/domain_lock.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>

#include "dataplane/base/check.h"
#include "dataplane/base/on_exit.h"
#include "dataplane/library/core/engine.h"

namespace weft {
namespace {

using std::chrono::microseconds;

constexpr Duration kLeaderPatience = microseconds(500);
// Shorter, as the program is presumably computing on the core that this thread spins on.
constexpr Duration kThreadPatience = microseconds(100);
constexpr Duration kLookInterval = microseconds(1000);

}  // namespace

DomainLock::DomainLock() : leading_(kLeaderPatience), background_(kThreadPatience) {}

DomainLock::~DomainLock() {
  if (!thread_.running()) return;
  Run([this] {
    stopping_ = true;
    background_.Wake();
  });
  thread_.Join();
}

Status DomainLock::Open() { return leading_.alarm.Open(); }

Status DomainLock::StartThread() {
  if (thread_.running()) return {};
  WEFT_RETURN_IF_ERROR(background_.alarm.Open());
  return thread_.Start("weft-progress", [this] { RunThread(); });
}

void DomainLock::Driver::Wake() {
  if (std::exchange(asleep, false)) alarm.Ring();
}

void DomainLock::Lock() {
  if (mutex_.try_lock()) return;
  contenders_.fetch_add(1, std::memory_order_relaxed);
  mutex_.lock();
  contenders_.fetch_sub(1, std::memory_order_relaxed);
}

void DomainLock::Unlock() {
  WakeTheFinished();
  mutex_.unlock();
}

void DomainLock::WakeTheFinished() {
  for (Waiter* waiter : waiters_) {
    if ((waiter == leader_ && !leading_.asleep) || !waiter->done()) continue;
    waiter == leader_ ? leading_.Wake() : waiter->wake.notify_one();
  }
  std::erase_if(watched_, [](Waitable* waitable) {
    if (!waitable->HasNews()) return false;
    waitable->alarm().Ring();
    return true;
  });
}

void DomainLock::Add(Engine& engine) {
  members_.push_back({&engine});
  background_.Wake();
}

void DomainLock::Remove(Engine& engine) {
  std::erase_if(members_, [&](const Member& member) { return member.engine == &engine; });
  for (Driver* driver : {&leading_, &background_}) {
    std::ranges::replace(driver->engines, &engine, nullptr);
  }
  OnBindingsChanged();
}

void DomainLock::OnBindingsChanged() {
  waiters_changed_ = true;
  leading_.Wake();
}

void DomainLock::RingOnNews(Waitable& waitable) {
  if (std::ranges::find(watched_, &waitable) == watched_.end()) watched_.push_back(&waitable);
  for (Member& member : members_) {
    if (std::ranges::count(waitable.engines(), member.engine) == 0) continue;
    member.polls_seen = member.engine->polls();
    if (!std::exchange(member.left_alone, true)) background_.Wake();
  }
}

void DomainLock::Forget(Waitable& waitable) { std::erase(watched_, &waitable); }

bool DomainLock::Wait(Waitable& waitable, Timeout timeout, const std::function<bool()>& done) {
  const Instant deadline = After(Now(), timeout);
  Waiter waiter{waitable, done};
  waiters_.push_back(&waiter);
  const OnExit leave([&] { Leave(waiter); });
  OnBindingsChanged();
  while (!done() && Now() < deadline) {
    if (leader_ == nullptr) {
      Lead(waiter, deadline);
      continue;
    }
    WakeTheFinished();
    std::unique_lock lock(mutex_, std::adopt_lock);
    const OnExit keep_locked([&] { lock.release(); });
    waiter.wake.wait_until(lock, deadline);
  }
  return done();
}

void DomainLock::Leave(Waiter& waiter) {
  std::erase(waiters_, &waiter);
  waiters_changed_ = true;
  if (leader_ == nullptr && !waiters_.empty()) waiters_.front()->wake.notify_one();
  if (std::exchange(wants_departures_, false)) background_.Wake();
}

void DomainLock::Lead(Waiter& waiter, Instant deadline) {
  leader_ = &waiter;
  const OnExit resign([this] { leader_ = nullptr; });
  leading_.idler.OnWork();
  leading_.sleepy = false;
  do {
    pthread_testcancel();
    if (std::exchange(waiters_changed_, false)) {
      std::vector<Engine*>& engines = leading_.engines;
      engines.clear();
      for (const Waiter* each : waiters_) {
        const std::vector<Engine*>& more = each->waitable.engines();
        engines.insert(engines.end(), more.begin(), more.end());
      }
      std::ranges::sort(engines);
      engines.erase(std::unique(engines.begin(), engines.end()), engines.end());
    }
    Drive(leading_, deadline, waiter.done);
  } while (!waiter.done() && Now() < deadline);
}

bool DomainLock::Sleep(Driver& driver, Instant deadline) {
  driver.asleep = true;
  Unlock();
  const OnExit wake([&] {
    Lock();
    driver.asleep = false;
  });
  return driver.sleeper.Block(deadline);
}

void DomainLock::Drive(Driver& driver, Instant deadline, const std::function<bool()>& done) {
  const Instant now = RoughlyNow();
  size_t work = 0;
  for (Engine* engine : driver.engines) {
    work += engine->Progress();
    engine->TickIfDue(now);
  }
  if (done()) return;

  const bool sleepy = std::exchange(driver.sleepy, false) || driver.engines.empty();
  if (work == 0 && sleepy) {
    const OnExit finish([&] { driver.sleeper.Finish(driver.engines, driver.alarm); });
    if (!driver.sleeper.Prepare(driver.engines, driver.alarm) || done() ||
        Sleep(driver, deadline)) {
      driver.idler.OnWork();
    }
    return;
  }
  Unlock();
  // A mutex is not fair, and a thread that spins on it would starve the others.
  for (int i = 0; i < 64 && contenders_.load(std::memory_order_relaxed) != 0; ++i) sched_yield();
  if (work != 0) driver.idler.OnWork();
  driver.sleepy = work == 0 && !driver.idler.OnIdle();
  Lock();
}

bool DomainLock::IsAwaited(const Engine& engine) const {
  return std::ranges::any_of(waiters_, [&](const Waiter* waiter) {
    return std::ranges::count(waiter->waitable.engines(), &engine) != 0;
  });
}

Instant DomainLock::ChooseEngines(Instant now) {
  const bool look = now >= next_look_;
  if (look) next_look_ = now + kLookInterval;
  Instant due = kNever;
  background_.engines.clear();
  for (Member& member : members_) {
    const bool polled = member.polls_seen != member.engine->polls();
    if (look || polled) member.left_alone = !polled;
    if (look) member.polls_seen = member.engine->polls();
    if (!member.left_alone) {
      due = next_look_;
    } else if (IsAwaited(*member.engine)) {
      wants_departures_ = true;
    } else {
      background_.engines.push_back(member.engine);
    }
  }
  return due;
}

void DomainLock::RunThread() {
  const Guard guard(*this);
  const std::function<bool()> stopping = [this] { return stopping_; };
  while (!stopping_) Drive(background_, ChooseEngines(Now()), stopping);
}

}  // namespace weft
