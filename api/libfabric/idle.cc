#include "api/libfabric/idle.h"

#include <pthread.h>
#include <sched.h>

#include <chrono>

namespace weft::fi {
namespace {

// A yield that takes longer than this ran another thread.
constexpr std::chrono::nanoseconds kUnansweredYield(1500);

}  // namespace

Idleness& Idleness::OfThisThread() {
  static constinit thread_local Idleness idleness;
  return idleness;
}

[[gnu::noinline]] void Idleness::Yield() {
  empty_polls_ = 0;
  // A thread that waits by polling can be cancelled as one that sleeps can.
  pthread_testcancel();
  const auto before = std::chrono::steady_clock::now();
  sched_yield();
  if (std::chrono::steady_clock::now() - before >= kUnansweredYield) {
    patience_ = kPollsInCompany;
  } else if (patience_ < kPollsAlone) {
    // Slowly: the scheduler ignores some yields even when others are waiting.
    patience_ += kPollsInCompany;
  }
}

}  // namespace weft::fi
