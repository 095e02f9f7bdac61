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
// Of the threads that wait, one leads: it advances the engines of them all, and alone sleeps on
// their sockets. The others sleep until what they wait for is true. The progress thread, if there
// is one, takes the engines that nobody waits on or has polled for a millisecond.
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

  // The rest needs the lock.
  Status StartThread();
  void Add(Engine& engine);
  void Remove(Engine& engine);
  void OnBindingsChanged();
  bool Wait(Waitable& waitable, Timeout timeout, const std::function<bool()>& done);
  // Rings the waitable's alarm once it has news. The progress thread looks for that from now on.
  void RingOnNews(Waitable& waitable);
  // Call it before a waitable goes.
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
  // A thread that advances engines for others: the leader, or the progress thread.
  struct Driver {
    explicit Driver(Duration patience) : idler(patience) {}
    void Wake();

    std::vector<Engine*> engines;
    Idler idler;
    Sleeper sleeper;
    Alarm alarm;
    bool sleepy = false;  // Its patience is over.
    bool asleep = false;
  };
  struct Member {
    Engine* engine;
    uint32_t polls_seen = 0;
    bool left_alone = false;
  };

  void Lock();
  void Unlock();
  void WakeTheFinished();
  void Leave(Waiter& waiter);
  void Lead(Waiter& waiter, Instant deadline);
  // Sleeps without the lock. True if anything but the time ended it.
  bool Sleep(Driver& driver, Instant deadline);
  // One pass over the driver's engines, and then as much rest as it deserves.
  void Drive(Driver& driver, Instant deadline, const std::function<bool()>& done);
  void RunThread();
  // Chooses the progress thread's engines, and returns when to choose again.
  Instant ChooseEngines(Instant now);
  bool IsAwaited(const Engine& engine) const;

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

// Runs `call` under the domain_lock's lock, if there is a domain_lock.
template <typename Call>
[[gnu::always_inline]] inline auto Locked(DomainLock* domain_lock, Call call) {
  if (domain_lock == nullptr) [[likely]] {
    return call();
  }
  return domain_lock->Run(call);
}

}  // namespace weft
