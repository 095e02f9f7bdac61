#include "dataplane/link/rdma/wake_set.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <algorithm>

#include "dataplane/base/system_error.h"

namespace weft {

Result<std::shared_ptr<WakeSet>> WakeSet::Create() {
  auto set = std::make_shared<WakeSet>();
  set->epoll_.Reset(epoll_create1(EPOLL_CLOEXEC));
  set->bell_.Reset(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  set->timer_.Reset(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
  if (!set->epoll_.valid() || !set->bell_.valid() || !set->timer_.valid() ||
      !set->Watch(set->bell_.get()) || !set->Watch(set->timer_.get())) {
    return SystemError("cannot make the descriptors that a poller sleeps on");
  }
  return set;
}

// Edge-triggered, so that a source which nobody drains wakes the sleeper only once.
bool WakeSet::Watch(int fd) {
  epoll_event event{.events = EPOLLIN | EPOLLET};
  return epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0;
}

void WakeSet::SetTimer(Instant when) {
  // Clear() may have swallowed the expiry of a time that has passed, so that is set again.
  if (when == timer_due_ && (when == kNever || when > Now())) return;
  timer_due_ = when;
  itimerspec setting{};
  if (when != kNever) {
    const int64_t nanoseconds = std::max<int64_t>(1, when.time_since_epoch() / Duration{1});
    setting.it_value = {nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
  }
  timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

void WakeSet::Clear() {
  constexpr int kBatch = 64;
  epoll_event events[kBatch];
  while (epoll_wait(epoll_.get(), events, kBatch, 0) == kBatch) {
  }
}

void WakeSet::Ring() { eventfd_write(bell_.get(), 1); }

}  // namespace weft
