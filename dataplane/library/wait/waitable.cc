#include "dataplane/library/wait/waitable.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <algorithm>

#include "dataplane/base/check.h"
#include "dataplane/base/on_exit.h"
#include "dataplane/base/system_error.h"
#include "dataplane/library/core/engine.h"
#include "dataplane/library/messages/jam_watch.h"
#include "dataplane/library/wait/domain_lock.h"
#include "weft/host_process.h"

namespace weft {
namespace {

constexpr Duration kPatience = std::chrono::microseconds(500);

timespec ToTimespec(Duration span) {
  return {.tv_sec = span.count() / 1'000'000'000, .tv_nsec = span.count() % 1'000'000'000};
}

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

Status Alarm::Open() {
  if (fd_.valid()) return {};
  return OpenDescriptor(fd_, "creating an eventfd",
                        [] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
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

bool Sleeper::Prepare(std::span<Engine* const> engines, const Alarm& alarm) {
  // Finish must find every entry, whatever happens from here on.
  fds_.assign(2 * engines.size() + 1, {-1, POLLIN, 0});
  auto watched = fds_.begin();
  (watched++)->fd = alarm.fd();
  timers_due_ = kNever;
  for (Engine* engine : engines) {
    timers_due_ = std::min(timers_due_, engine->Arm());
    (watched++)->fd = engine->config().doorbell;
    (watched++)->fd = engine->config().epoll;
  }
  if (!engines.empty()) SleepBarrier();
  size_t work = 0;
  for (Engine* engine : engines) work += engine->Progress();
  if (work != 0) return false;
  for (Engine* engine : engines) engine->AddSleeper(alarm);
  return true;
}

bool Sleeper::Block(Instant deadline) {
  const Instant until = std::min(deadline, timers_due_);
  const timespec timeout = ToTimespec(std::max(until - Now(), Duration(0)));
  return ppoll(fds_.data(), fds_.size(), until == kNever ? nullptr : &timeout, nullptr) > 0;
}

void Sleeper::Finish(std::span<Engine* const> engines, const Alarm& alarm) {
  if (fds_[0].revents != 0) alarm.Silence();
  for (size_t i = 0; i < engines.size(); ++i) {
    if (engines[i] == nullptr) continue;
    engines[i]->RemoveSleeper(alarm);
    engines[i]->Disarm();
    engines[i]->ReadSockets(fds_[2 * i + 1].revents != 0, fds_[2 * i + 2].revents != 0);
  }
}

Waitable::Waitable(DomainLock* domain_lock) : domain_lock_(domain_lock), idler_(kPatience) {}

Status Waitable::Add(Engine& engine) {
  if (std::ranges::find(engines_, &engine) != engines_.end()) return {};
  if (epoll_.valid()) WEFT_RETURN_IF_ERROR(Watch(engine));
  engines_.push_back(&engine);
  OnEnginesChanged();
  return {};
}

void Waitable::OnEnginesChanged() {
  if (domain_lock_ != nullptr) {
    domain_lock_->OnBindingsChanged();
  } else {
    sole_engine_ = engines_.size() == 1 ? engines_[0] : nullptr;
  }
}

void Waitable::Remove(Engine& engine) {
  if (std::erase(engines_, &engine) == 0) return;
  OnEnginesChanged();
  if (!epoll_.valid()) return;
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, engine.config().doorbell, nullptr);
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, engine.config().epoll, nullptr);
}

size_t Waitable::Advance() {
  size_t work = 0;
  for (Engine* engine : engines_) work += engine->Poll();
  return work;
}

size_t Waitable::Progress() {
  size_t work = 0;
  for (Engine* engine : engines_) work += engine->Progress();
  return work;
}

void Waitable::TickIfDue(Instant now) {
  for (Engine* engine : engines_) engine->TickIfDue(now);
}

Duration Waitable::JamCheckInterval() const {
  // Another thread may bind the first endpoint during the wait.
  return (engines_.empty() ? kDefaultPeerTimeout : engines_.front()->config().peer_timeout) / 2;
}

uint64_t Waitable::Jam() const {
  uint64_t messages = 0;
  for (const Engine* engine : engines_) messages += engine->jam();
  return messages;
}

Status Waitable::ExplainJam(Timeout timeout) const {
  const auto jammed = std::ranges::find_if(engines_, &Engine::jam);
  if (timeout != kForever || jammed == engines_.end()) return {};
  return {ErrorCode::kResourceExhausted, DescribeJam((*jammed)->config().name, (*jammed)->jam())};
}

bool Waitable::WaitUnderLock(Timeout timeout, const std::function<bool()>& done) {
  return domain_lock_->Wait(*this, timeout, done);
}

bool Waitable::Sleep(Instant deadline, const std::function<bool()>& done) {
  const OnExit finish([this] { sleeper_.Finish(engines_, alarm_); });
  return !sleeper_.Prepare(engines_, alarm_) || done() || sleeper_.Block(deadline);
}

Status Waitable::Watch(const Engine& engine) const {
  WEFT_RETURN_IF_ERROR(AddToSet(epoll_, engine.config().doorbell));
  return AddToSet(epoll_, engine.config().epoll);
}

Result<int> Waitable::Descriptor() {
  WEFT_RETURN_IF_ERROR(alarm_.Open());
  if (domain_lock_ != nullptr) {
    // Any thread may read the engines' sockets, so only one that stays can watch them.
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
  for (const Engine* engine : engines_) {
    if (status.ok()) status = Watch(*engine);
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
  for (Engine* engine : engines_) {
    engine->ReadSockets(true, false);
    due = std::min(due, engine->Arm());
  }
  SleepBarrier();
  if (Progress() != 0) return false;
  for (Engine* engine : engines_) engine->AddSleeper(alarm_);
  const itimerspec timer{.it_value = ToTimespec(due == kNever ? Duration(0) : due - Instant())};
  if (timer_.valid()) timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &timer, nullptr);
  return true;
}

}  // namespace weft
