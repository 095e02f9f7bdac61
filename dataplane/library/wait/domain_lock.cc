#include "dataplane/library/wait/domain_lock.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>

#include "dataplane/base/check.h"
#include "dataplane/base/on_exit.h"

namespace weft {
namespace {

using std::chrono::microseconds;

constexpr Duration kLeaderPatience = microseconds(500);
// This is shorter because the program is presumably computing on the core that this thread spins
// on.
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

void DomainLock::Add(Pollable& endpoint) {
  members_.push_back({&endpoint});
  background_.Wake();
}

void DomainLock::Remove(Pollable& endpoint) {
  std::erase_if(members_, [&](const Member& member) { return member.endpoint == &endpoint; });
  for (Driver* driver : {&leading_, &background_}) {
    std::ranges::replace(driver->endpoints, &endpoint, nullptr);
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
    if (std::ranges::count(waitable.endpoints(), member.endpoint) == 0) continue;
    member.polls_seen = member.endpoint->polls();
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
      std::vector<Pollable*>& endpoints = leading_.endpoints;
      endpoints.clear();
      for (const Waiter* each : waiters_) {
        const std::vector<Pollable*>& more = each->waitable.endpoints();
        endpoints.insert(endpoints.end(), more.begin(), more.end());
      }
      std::ranges::sort(endpoints);
      endpoints.erase(std::unique(endpoints.begin(), endpoints.end()), endpoints.end());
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
  for (Pollable* endpoint : driver.endpoints) {
    work += endpoint->Progress();
    endpoint->TickIfDue(now);
  }
  if (done()) return;

  const bool sleepy = std::exchange(driver.sleepy, false) || driver.endpoints.empty();
  if (work == 0 && sleepy) {
    const OnExit finish([&] { driver.sleeper.Finish(driver.endpoints, driver.alarm); });
    if (!driver.sleeper.Prepare(driver.endpoints, driver.alarm) || done() ||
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

bool DomainLock::IsAwaited(const Pollable& endpoint) const {
  return std::ranges::any_of(waiters_, [&](const Waiter* waiter) {
    return std::ranges::count(waiter->waitable.endpoints(), &endpoint) != 0;
  });
}

Instant DomainLock::ChooseEndpoints(Instant now) {
  const bool look = now >= next_look_;
  if (look) next_look_ = now + kLookInterval;
  Instant due = kNever;
  background_.endpoints.clear();
  for (Member& member : members_) {
    const bool polled = member.polls_seen != member.endpoint->polls();
    if (look || polled) member.left_alone = !polled;
    if (look) member.polls_seen = member.endpoint->polls();
    if (!member.left_alone) {
      due = next_look_;
    } else if (IsAwaited(*member.endpoint)) {
      wants_departures_ = true;
    } else {
      background_.endpoints.push_back(member.endpoint);
    }
  }
  return due;
}

void DomainLock::RunThread() {
  const Guard guard(*this);
  const std::function<bool()> stopping = [this] { return stopping_; };
  while (!stopping_) Drive(background_, ChooseEndpoints(Now()), stopping);
}

}  // namespace weft
