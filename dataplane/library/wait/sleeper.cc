#include "dataplane/library/wait/sleeper.h"

#include <sys/eventfd.h>

#include <algorithm>

#include "dataplane/base/check.h"
#include "dataplane/ring/doorbell.h"
#include "weft/host_process.h"

namespace weft {

Status Alarm::Open() {
  if (fd_.valid()) return {};
  const auto make = [] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); };
  WEFT_ASSIGN_OR_RETURN(fd_, PrivateFd::Open("creating an eventfd", make));
  return {};
}

void Alarm::Ring() const {
  const internal::CancellationHeld held;
  if (fd_.valid()) eventfd_write(fd_.get(), 1);
}

void Alarm::Silence() const {
  eventfd_t rings = 0;
  const internal::CancellationHeld held;
  if (fd_.valid()) eventfd_read(fd_.get(), &rings);
}

bool Sleeper::Prepare(std::span<Pollable* const> endpoints, const Alarm& alarm) {
  // Finish must find every entry, whatever happens from here on.
  fds_.assign(2 * endpoints.size() + 1, {-1, POLLIN, 0});
  auto watched = fds_.begin();
  (watched++)->fd = alarm.fd();
  timers_due_ = kNever;
  for (Pollable* endpoint : endpoints) {
    timers_due_ = std::min(timers_due_, endpoint->Arm());
    (watched++)->fd = endpoint->descriptors().doorbell;
    (watched++)->fd = endpoint->descriptors().peer_sockets;
  }
  SleepBarrier(std::ranges::any_of(endpoints, &Pollable::has_spared_wakers));
  size_t work = 0;
  for (Pollable* endpoint : endpoints) work += endpoint->Progress();
  if (work != 0) return false;
  for (Pollable* endpoint : endpoints) endpoint->AddSleeper(alarm);
  return true;
}

bool Sleeper::Block(Instant deadline) {
  const Instant until = std::min(deadline, timers_due_);
  const timespec timeout = ToTimespec(std::max(until - Now(), Duration(0)));
  return ppoll(fds_.data(), fds_.size(), until == kNever ? nullptr : &timeout, nullptr) > 0;
}

void Sleeper::Finish(std::span<Pollable* const> endpoints, const Alarm& alarm) {
  if (fds_[0].revents != 0) alarm.Silence();
  for (size_t i = 0; i < endpoints.size(); ++i) {
    if (endpoints[i] == nullptr) continue;
    endpoints[i]->RemoveSleeper(alarm);
    endpoints[i]->Disarm();
    endpoints[i]->ReadSockets(fds_[2 * i + 1].revents != 0, fds_[2 * i + 2].revents != 0);
  }
}

}  // namespace weft
