#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <vector>

#include "dataplane/base/small_thread.h"
#include "dataplane/library/wait/waitable.h"

namespace weft {

// Makes a domain thread-safe: one lock for all of its endpoints, queues and counters.
//
// Of the threads that wait, one leads: it advances the endpoints of them all, and alone sleeps on
// their sockets. The others sleep until what they wait for is true. The progress thread, if there
// is one, takes the endpoints that nobody waits on or has polled for a millisecond.
//
// A thread that is cancelled in Wait unwinds with the lock held, and hands the lead on.
class DomainLock {
 public:
  DomainLock();
  ~DomainLock();

  Status Open();

  // Runs `call` under the lock, and then wakes those whose wait it has ended.
  template <typename Call>
  [[gnu::noinline]] auto Run(Call call) {
    const Guard guard(*this);
    return call();
  }

  // The methods below need the lock.
  Status StartThread();
  void Add(Pollable& endpoint);
  void Remove(Pollable& endpoint);
  void OnBindingsChanged();
  bool Wait(Waitable& waitable, Timeout timeout, const std::function<bool()>& done);
  // Rings the waitable's alarm once it has news. The progress thread looks for that from now on.
  void RingOnNews(Waitable& waitable);
  // Call this before a waitable is destroyed.
  void Forget(Waitable& waitable);

 private:
  class Guard {
   public:
    explicit Guard(DomainLock& domain_lock) : domain_lock_(domain_lock) { domain_lock_.Lock(); }
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
    ~Guard() { domain_lock_.Unlock(); }

   private:
    DomainLock& domain_lock_;
  };
  struct Waiter {
    Waitable& waitable;
    const std::function<bool()>& done;
    std::condition_variable wake;
  };
  // A thread that advances endpoints for others: the leader, or the progress thread.
  struct Driver {
    explicit Driver(Duration patience) : idler(patience) {}
    void Wake();

    std::vector<Pollable*> endpoints;
    Idler idler;
    Sleeper sleeper;
    Alarm alarm;
    bool sleepy = false;  // It has idled for long enough to sleep.
    bool asleep = false;
  };
  struct Member {
    Pollable* endpoint;
    uint32_t polls_seen = 0;
    bool left_alone = false;
  };

  void Lock();
  void Unlock();
  void WakeTheFinished();
  void Leave(Waiter& waiter);
  void Lead(Waiter& waiter, Instant deadline);
  // Sleeps without the lock, and returns whether anything but the time ended the sleep.
  bool Sleep(Driver& driver, Instant deadline);
  // Makes one pass over the driver's endpoints, and spins, yields or sleeps if that found no work.
  void Drive(Driver& driver, Instant deadline, const std::function<bool()>& done);
  void RunThread();
  // Chooses the progress thread's endpoints, and returns when to choose again.
  Instant ChooseEndpoints(Instant now);
  bool IsAwaited(const Pollable& endpoint) const;

  std::mutex mutex_;
  std::atomic<uint32_t> contenders_{0};
  std::vector<Member> members_;
  std::vector<Waiter*> waiters_;
  std::vector<Waitable*> watched_;
  Waiter* leader_ = nullptr;
  Driver leading_;
  bool waiters_changed_ = false;

  SmallThread thread_;
  Driver background_;
  Instant next_look_;
  bool wants_departures_ = false;  // The progress thread sleeps until a waiter leaves.
  bool stopping_ = false;
};

// Runs `call` under the domain's lock, if the domain has one.
template <typename Call>
[[gnu::always_inline]] inline auto Locked(DomainLock* domain_lock, Call call) {
  if (domain_lock == nullptr) [[likely]] {
    return call();
  }
  return domain_lock->Run(call);
}

}  // namespace weft
