#include "dataplane/library/wait/waitable.h"

#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <algorithm>

#include "dataplane/base/check.h"
#include "dataplane/base/on_exit.h"
#include "dataplane/base/system_error.h"
#include "dataplane/library/wait/domain_lock.h"
#include "dataplane/ring/doorbell.h"

namespace weft {
namespace {

// How long a wait stays awake without work.
constexpr Duration kPatience = std::chrono::microseconds(500);

template <typename Make>
Status OpenDescriptor(PrivateFd& out, std::string_view what, Make make) {
  WEFT_ASSIGN_OR_RETURN(out, PrivateFd::Open(what, make));
  return {};
}

Status AddToSet(const PrivateFd& epoll, int fd) {
  epoll_event event{.events = EPOLLIN};
  if (epoll_ctl(epoll.get(), EPOLL_CTL_ADD, fd, &event) == 0) return {};
  return SystemError("adding to an epoll set");
}

}  // namespace

Waitable::Waitable(DomainLock* domain_lock) : domain_lock_(domain_lock), idler_(kPatience) {}

Status Waitable::Add(Pollable& endpoint) {
  if (std::ranges::find(endpoints_, &endpoint) != endpoints_.end()) return {};
  if (epoll_.valid()) WEFT_RETURN_IF_ERROR(Watch(endpoint));
  endpoints_.push_back(&endpoint);
  OnEndpointsChanged();
  return {};
}

void Waitable::OnEndpointsChanged() {
  if (domain_lock_ != nullptr) {
    domain_lock_->OnBindingsChanged();
  } else {
    sole_endpoint_ = endpoints_.size() == 1 ? endpoints_[0] : nullptr;
  }
}

void Waitable::Remove(Pollable& endpoint) {
  if (std::erase(endpoints_, &endpoint) == 0) return;
  OnEndpointsChanged();
  if (!epoll_.valid()) return;
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, endpoint.descriptors().doorbell, nullptr);
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, endpoint.descriptors().peer_sockets, nullptr);
}

size_t Waitable::Advance() {
  size_t work = 0;
  for (Pollable* endpoint : endpoints_) work += endpoint->Poll();
  return work;
}

size_t Waitable::Progress() {
  size_t work = 0;
  for (Pollable* endpoint : endpoints_) work += endpoint->Progress();
  return work;
}

void Waitable::TickIfDue(Instant now) {
  for (Pollable* endpoint : endpoints_) endpoint->TickIfDue(now);
}

Duration Waitable::JamCheckInterval() const {
  // Another thread may bind the first endpoint during the wait.
  return (endpoints_.empty() ? kDefaultPeerTimeout : endpoints_.front()->peer_timeout()) / 2;
}

uint64_t Waitable::Jam() const {
  uint64_t messages = 0;
  for (const Pollable* endpoint : endpoints_) messages += endpoint->jam();
  return messages;
}

Status Waitable::ExplainJam(Timeout timeout) const {
  const auto jammed = std::ranges::find_if(endpoints_, &Pollable::jam);
  if (timeout != kForever || jammed == endpoints_.end()) return {};
  return (*jammed)->ExplainJam();
}

bool Waitable::WaitUnderLock(Timeout timeout, const std::function<bool()>& done) {
  return domain_lock_->Wait(*this, timeout, done);
}

bool Waitable::Sleep(Instant deadline, const std::function<bool()>& done) {
  const OnExit finish([this] { sleeper_.Finish(endpoints_, alarm_); });
  return !sleeper_.Prepare(endpoints_, alarm_) || done() || sleeper_.Block(deadline);
}

Status Waitable::Watch(const Pollable& endpoint) const {
  WEFT_RETURN_IF_ERROR(AddToSet(epoll_, endpoint.descriptors().doorbell));
  return AddToSet(epoll_, endpoint.descriptors().peer_sockets);
}

Result<int> Waitable::Descriptor() {
  WEFT_RETURN_IF_ERROR(alarm_.Open());
  if (domain_lock_ != nullptr) {
    // Any thread may read the endpoints' sockets, so only one that stays can watch them.
    WEFT_RETURN_IF_ERROR(domain_lock_->StartThread());
    return alarm_.fd();
  }
  if (epoll_.valid()) return epoll_.get();

  WEFT_RETURN_IF_ERROR(OpenDescriptor(timer_, "creating a timerfd", [] {
    return timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
  }));
  WEFT_RETURN_IF_ERROR(
      OpenDescriptor(epoll_, "creating an epoll set", [] { return epoll_create1(EPOLL_CLOEXEC); }));
  Status status = AddToSet(epoll_, alarm_.fd());
  if (status.ok()) status = AddToSet(epoll_, timer_.get());
  for (const Pollable* endpoint : endpoints_) {
    if (status.ok()) status = Watch(*endpoint);
  }
  if (status.ok()) return epoll_.get();
  epoll_.Reset();
  return status;
}

bool Waitable::ReadyToSleep() {
  // Timers and late wake-ups make a little work that is no news, and is not worth a return.
  constexpr int kAttempts = 4;
  bool ready = false;
  for (int i = 0; i < kAttempts && !ready && !HasNews(); ++i) ready = ArmDescriptor();
  if (!HasNews()) return ready;
  OnNewsTold();
  return false;
}

bool Waitable::ArmDescriptor() {
  alarm_.Silence();
  if (domain_lock_ != nullptr) {
    Advance();
    if (!HasNews()) domain_lock_->RingOnNews(*this);
    return true;
  }
  Instant due = kNever;
  for (Pollable* endpoint : endpoints_) {
    endpoint->ReadSockets(true, false);
    due = std::min(due, endpoint->Arm());
  }
  SleepBarrier(std::ranges::any_of(endpoints_, &Pollable::has_spared_wakers));
  if (Progress() != 0) return false;
  for (Pollable* endpoint : endpoints_) endpoint->AddSleeper(alarm_);
  const itimerspec timer{.it_value = ToTimespec(due == kNever ? Duration(0) : due - Instant())};
  if (timer_.valid()) timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &timer, nullptr);
  return true;
}

}  // namespace weft
