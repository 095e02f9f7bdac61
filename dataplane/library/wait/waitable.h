// What a program polls and waits on, and how it sleeps meanwhile.
#pragma once

#include <poll.h>
#include <pthread.h>

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "dataplane/base/clock.h"
#include "dataplane/base/fork.h"
#include "dataplane/base/idler.h"
#include "weft/status.h"
#include "weft/types.h"

namespace weft {

class Engine;
class DomainLock;

// A descriptor by which one thread wakes another.
class Alarm {
 public:
  // Does nothing if it is open already.
  Status Open();
  int fd() const { return fd_.get(); }
  void Ring() const;
  void Silence() const;

 private:
  PrivateFd fd_;
};

// One thread's sleep on some engines: Prepare, Block if that was true, and Finish in any case.
class Sleeper {
 public:
  // False if there is work after all. Until Finish, whoever else advances an engine rings `alarm`.
  bool Prepare(std::span<Engine* const> engines, const Alarm& alarm);
  // Needs no lock. True if anything but the time woke it. It is a cancellation point.
  bool Block(Instant deadline);
  // `engines` are those of Prepare, with null for any that has gone since.
  void Finish(std::span<Engine* const> engines, const Alarm& alarm);

 private:
  std::vector<pollfd> fds_;
  Instant timers_due_;
};

// A queue or a counter, as far as waiting goes. With a DomainLock, hold its lock for every call.
class Waitable {
 public:
  // `domain_lock` is null unless the domain is thread-safe.
  explicit Waitable(DomainLock* domain_lock);
  Waitable(const Waitable&) = delete;
  Waitable& operator=(const Waitable&) = delete;
  virtual ~Waitable() = default;

  DomainLock* domain_lock() const { return domain_lock_; }
  const std::vector<Engine*>& engines() const { return engines_; }
  // The one engine, if there is no other and no lock. Else null.
  Engine* sole_engine() const { return sole_engine_; }
  virtual bool in_use() const { return !engines_.empty(); }
  Status Add(Engine& engine);
  void Remove(Engine& engine);

  // Advances each engine once, and returns the amount of work done.
  size_t Advance();
  // Spins, yields and then sleeps until `done`, which it returns. It is a cancellation point,
  // between two passes over the engines.
  template <typename Done>
  bool WaitUntil(Timeout timeout, Done done);
  // The same, but with no timeout it gives up once unexpected messages have stopped their senders
  // and nobody has taken one for half the peer timeout. What it waits for may be behind them.
  template <typename Done>
  void WaitUnlessJammed(Timeout timeout, Done done);
  // Why such a wait ended, or ok if that is not the reason.
  Status ExplainJam(Timeout timeout) const;

  Result<int> Descriptor();
  bool ReadyToSleep();
  // Whether an event loop has something to poll for.
  virtual bool HasNews() const = 0;
  Alarm& alarm() { return alarm_; }

 protected:
  // The event loop has been told of the news.
  virtual void OnNewsTold() {}

 private:
  void OnEnginesChanged();
  size_t Progress();
  void TickIfDue(Instant now);
  Duration JamCheckInterval() const;
  uint64_t Jam() const;
  bool WaitUnderLock(Timeout timeout, const std::function<bool()>& done);
  // True if anything but the time ended it.
  bool Sleep(Instant deadline, const std::function<bool()>& done);
  Status Watch(const Engine& engine) const;
  bool ArmDescriptor();

  std::vector<Engine*> engines_;
  Engine* sole_engine_ = nullptr;
  DomainLock* const domain_lock_;
  Idler idler_;
  Sleeper sleeper_;
  Alarm alarm_;
  PrivateFd epoll_;
  PrivateFd timer_;
};

template <typename Done>
bool Waitable::WaitUntil(Timeout timeout, Done done) {
  if (domain_lock_ != nullptr) return WaitUnderLock(timeout, std::ref(done));
  // The clock is first read after spinning, which a quick answer never reaches.
  std::optional<Instant> deadline;
  idler_.OnWork();
  for (;;) {
    const size_t work = Progress();
    if (done()) return true;
    bool awake = true;
    if (work != 0) {
      idler_.OnWork();
    } else {
      awake = idler_.OnIdle();
      if (!idler_.yielding()) continue;
    }
    const Instant now = work != 0 ? Now() : idler_.last_yield();
    if (!deadline) deadline = After(now, timeout);
    TickIfDue(now);
    if (now >= *deadline) return done();
    pthread_testcancel();
    // Staying awake for a timer would spin a core that has nothing to do.
    if (!awake && Sleep(*deadline, std::ref(done))) idler_.OnWork();
  }
}

template <typename Done>
void Waitable::WaitUnlessJammed(Timeout timeout, Done done) {
  const bool untimed = timeout == kForever;
  for (uint64_t before = 0; !WaitUntil(untimed ? JamCheckInterval() : timeout, done) && untimed;) {
    const uint64_t jam = Jam();
    if (std::exchange(before, jam) == jam && jam != 0) return;
  }
}

}  // namespace weft
