#include "api/libfabric/idle.h"

#include <pthread.h>

#include <chrono>

namespace weft::fi {

Idleness& Idleness::OfThisThread() {
  static constinit thread_local Idleness idleness;
  return idleness;
}

[[gnu::noinline]] void Idleness::Yield() {
  empty_polls_ = 0;
  // A thread that waits by polling can be cancelled as one that sleeps can.
  pthread_testcancel();
  core_.Yield(std::chrono::steady_clock::now());
  patience_ = core_.is_shared() ? kPollsInCompany : kPollsAlone;
}

}  // namespace weft::fi
