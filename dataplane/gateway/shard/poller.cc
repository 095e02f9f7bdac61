#include "dataplane/gateway/shard/poller.h"

#include <pthread.h>
#include <sys/prctl.h>

#include <cstdlib>
#include <utility>

#include "dataplane/base/idler.h"

namespace weft::gateway {
namespace {

// By default the kernel may wake a sleeper 50 microseconds late, which is too coarse for pacing.
constexpr unsigned long kTimerSlackNanoseconds = 5000;

}  // namespace

void Poller::Run(Duration spin_time) {
  pthread_setname_np(pthread_self(), "weft-poller");
  prctl(PR_SET_TIMERSLACK, kTimerSlackNanoseconds);
  Idler idler(spin_time);
  now_ = Now();
  while (!exiting_) {
    if (calls_.has_calls()) {
      calls_.RunCalls();
      Tick(stats_.busy_time);
    }
    if (shard_.Poll(now_) > 0) {
      idler.HandOverIfIdle();
      idler.OnWork();
      Tick(stats_.busy_time);
      if (idler.YieldIfDue(now_)) Tick(stats_.spin_time);
    } else if (shard_.saw_traffic() && idler.OnIdle()) {
      Tick(stats_.spin_time);
    } else if (!exiting_) {
      Sleep();
      idler.OnWork();
    }
  }
}

void Poller::Sleep() {
  const Instant deadline = shard_.NextDeadline();
  sources_ = {{.fd = calls_.wait_descriptor(), .events = POLLIN}};
  const bool ready = deadline > now_ && shard_.PrepareToSleep(sources_);
  Tick(stats_.spin_time);
  if (!ready || deadline <= now_) return;

  const auto span = std::lldiv((deadline - now_).count(), std::nano::den);
  const timespec timeout{.tv_sec = span.quot, .tv_nsec = span.rem};
  ppoll(sources_.data(), sources_.size(), deadline == kNever ? nullptr : &timeout, nullptr);
  Tick(stats_.sleep_time);
  ++stats_.sleeps;
  if (sources_.front().revents != 0) calls_.ClearWakeups();
  shard_.OnWoken(now_, sources_);
}

void Poller::Tick(Duration& account) {
  const Instant now = Now();
  account += now - std::exchange(now_, now);
}

}  // namespace weft::gateway
