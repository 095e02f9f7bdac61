// What a program polls and waits on: completion queues, counters and event queues. This folder also
// decides how a waiting thread spins and sleeps, and how several threads share a domain.
//
// May use: api/include, dataplane/base, dataplane/ring.
#pragma once

#include <pthread.h>

#include <cstddef>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "dataplane/base/clock.h"
#include "dataplane/base/fork.h"
#include "dataplane/base/idler.h"
#include "dataplane/library/wait/pollable.h"
#include "dataplane/library/wait/sleeper.h"
#include "weft/status.h"
#include "weft/types.h"

namespace weft {

class DomainLock;

// A queue or a counter, as far as waiting goes. In a thread-safe domain, every call needs the
// domain's lock.
class Waitable {
 public:
  // `domain_lock` is null unless the domain is thread-safe.
  explicit Waitable(DomainLock* domain_lock);
  Waitable(const Waitable&) = delete;
  Waitable& operator=(const Waitable&) = delete;
  virtual ~Waitable() = default;

  DomainLock* domain_lock() const { return domain_lock_; }
  const std::vector<Pollable*>& endpoints() const { return endpoints_; }
  // Null unless exactly one endpoint is bound and the domain has no lock.
  Pollable* sole_endpoint() const { return sole_endpoint_; }
  virtual bool in_use() const { return !endpoints_.empty(); }
  Status Add(Pollable& endpoint);
  void Remove(Pollable& endpoint);

  // Advances each endpoint once, and returns the amount of work done.
  size_t Advance();
  // Spins, yields and then sleeps until `done`, which it returns. It is a cancellation point,
  // between two passes over the endpoints.
  template <typename Done>
  bool WaitUntil(Timeout timeout, Done done);
  // Waits as WaitUntil does. With no timeout it gives up once unexpected messages have stopped
  // their senders and nobody has taken one for half the peer timeout. What it waits for may be
  // behind them.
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
  void OnEndpointsChanged();
  size_t Progress();
  void TickIfDue(Instant now);
  Duration JamCheckInterval() const;
  uint64_t Jam() const;
  bool WaitUnderLock(Timeout timeout, const std::function<bool()>& done);
  // Returns whether anything but the time ended the sleep.
  bool Sleep(Instant deadline, const std::function<bool()>& done);
  Status Watch(const Pollable& endpoint) const;
  bool ArmDescriptor();

  std::vector<Pollable*> endpoints_;
  Pollable* sole_endpoint_ = nullptr;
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
