#include "api/libfabric/blocking_read.h"

#include <poll.h>
#include <pthread.h>

#include <algorithm>
#include <cerrno>

namespace weft::fi {
namespace {

// A quick answer is spared the two system calls that hold signals and let them go. A signal that
// comes this early is missed, as one just before the call would be.
constexpr Timeout kGlanceTime = std::chrono::microseconds(20);
constexpr Timeout kSpinTime = std::chrono::microseconds(500);

}  // namespace

BlockingRead::~BlockingRead() {
  if (callers_mask_) pthread_sigmask(SIG_SETMASK, &*callers_mask_, nullptr);
}

std::optional<Completion> BlockingRead::Wait(Timeout timeout) {
  if (next_ == Step::kGlance) {
    next_ = Step::kSpin;
    return Spin(std::min(timeout, kGlanceTime));
  }
  if (!callers_mask_) callers_mask_ = HoldSignals();
  if (next_ == Step::kSpin) {
    next_ = Step::kSleep;
    return Spin(std::min(timeout, kSpinTime));
  }
  next_ = Step::kSpin;
  Sleep(timeout, *callers_mask_);
  return std::nullopt;
}

std::optional<Completion> BlockingRead::Spin(Timeout timeout) {
  Completion completion;
  if (queue_.Wait({&completion, 1}, timeout) == 0) return std::nullopt;
  return completion;
}

sigset_t BlockingRead::HoldSignals() {
  sigset_t held;
  sigfillset(&held);
  // A fault that is held back kills the process, whatever handler it has.
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS})
    sigdelset(&held, fault);
  sigset_t before;
  pthread_sigmask(SIG_BLOCK, &held, &before);
  return before;
}

void BlockingRead::Sleep(Timeout timeout, const sigset_t& mask) {
  // Even a wait that cannot sleep lets in the signals that have come meanwhile.
  const Result<int> descriptor = queue_.Descriptor();
  const bool can_sleep = descriptor.ok() && queue_.ReadyToSleep();
  pollfd watched{can_sleep ? *descriptor : -1, POLLIN, 0};
  if (!can_sleep) timeout = Timeout::zero();
  const timespec limit{timeout.count() / 1'000'000'000, timeout.count() % 1'000'000'000};
  interrupted_ =
      ppoll(&watched, 1, timeout == kForever ? nullptr : &limit, &mask) < 0 && errno == EINTR;
}

}  // namespace weft::fi
