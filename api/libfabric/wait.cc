#include "api/libfabric/wait.h"

#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "api/libfabric/fabric.h"
#include "api/libfabric/tables.h"
#include "weft/host_process.h"

namespace weft::fi {
namespace {

// Arming fails while the library has work to do. The next look for news does it, so a few attempts
// suffice.
constexpr int kArmingAttempts = 4;

class OwnedDescriptor {
 public:
  // Keeps what make() returns, which is a new descriptor or -1 with errno set.
  OwnedDescriptor(int (*make)(), const char* call) {
    const internal::StandardStreamsReserved streams;
    number_ = CheckSystemCall(internal::StandardStreamsReserved::KeepClear(make()), call);
  }
  OwnedDescriptor(const OwnedDescriptor&) = delete;
  OwnedDescriptor& operator=(const OwnedDescriptor&) = delete;
  ~OwnedDescriptor() {
    const internal::CancellationHeld held;
    close(number_);
  }

  int get() const { return number_; }

 private:
  int number_;
};

int NewEpoll() { return epoll_create1(EPOLL_CLOEXEC); }
int NewEvent() { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); }
int NewTimer() { return timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK); }

void Ring(const OwnedDescriptor& event) {
  const internal::CancellationHeld held;
  eventfd_write(event.get(), 1);
}

void AddToEpoll(int epoll, int descriptor) {
  epoll_event event{.events = EPOLLIN};
  CheckSystemCall(epoll_ctl(epoll, EPOLL_CTL_ADD, descriptor, &event), "epoll_ctl");
}

// Empties an eventfd or a timerfd.
void Drain(int descriptor) {
  const internal::CancellationHeld held;
  eventfd_t ignored = 0;
  eventfd_read(descriptor, &ignored);
}

constexpr auto kWaitSetBase =
    BaseTable(Entry<&WaitSet::Close>::Call, NotImplemented, Entry<&WaitSet::Control>::Call);
constexpr OpsTable<fi_ops_wait> kWaitSetOps({.wait = Entry<&WaitSet::Wait>::Call});

}  // namespace

Deadline::Deadline(int milliseconds) {
  if (milliseconds >= 0) {
    end_ = std::chrono::steady_clock::now() + std::chrono::milliseconds(milliseconds);
  }
}

Timeout Deadline::Remaining() const {
  if (!end_) return kForever;
  return std::max<Timeout>(*end_ - std::chrono::steady_clock::now(), Timeout::zero());
}

class WaitObject::Descriptors {
 public:
  Descriptors() {
    AddToEpoll(epoll.get(), bell.get());
    AddToEpoll(epoll.get(), timer.get());
  }

  OwnedDescriptor epoll{NewEpoll, "epoll_create1"};
  OwnedDescriptor bell{NewEvent, "eventfd"};
  OwnedDescriptor timer{NewTimer, "timerfd"};
};

// Serves FI_WAIT_MUTEX_COND with a thread that signals the condition when the descriptor turns
// readable, once for each arming.
class WaitObject::Broadcaster {
 public:
  explicit Broadcaster(int descriptor) {
    const internal::SignalsBlocked blocked;
    thread_ = std::thread([this, descriptor] { Run(descriptor); });
  }
  ~Broadcaster() {
    if (getpid() != owner_) {
      thread_.detach();  // A forked child has no such thread.
      return;
    }
    const internal::CancellationHeld held;
    stopping_ = true;
    Arm();
    thread_.join();
  }

  void Arm() { Ring(armed_); }
  fi_mutex_cond pair() { return {&mutex_, &condition_}; }

 private:
  void Run(int descriptor) {
    pollfd watched[] = {{armed_.get(), POLLIN, 0}, {descriptor, POLLIN, 0}};
    while (!stopping_) {
      if (poll(watched, std::size(watched), -1) <= 0) continue;
      if (watched[0].revents != 0) {
        Drain(armed_.get());
        watched[1].fd = descriptor;
        continue;
      }
      watched[1].fd = -1;
      pthread_mutex_lock(&mutex_);
      pthread_cond_broadcast(&condition_);
      pthread_mutex_unlock(&mutex_);
    }
  }

  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t condition_ = PTHREAD_COND_INITIALIZER;
  const pid_t owner_ = getpid();
  OwnedDescriptor armed_{NewEvent, "eventfd"};
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

WaitObject::WaitObject(fi_wait_obj type) : type_(type == FI_WAIT_UNSPEC ? FI_WAIT_FD : type) {}
WaitObject::~WaitObject() = default;

WaitObject::Descriptors& WaitObject::Open() {
  const std::lock_guard lock(mutex_);
  if (descriptors_ == nullptr) descriptors_ = std::make_unique<Descriptors>();
  return *descriptors_;
}

int WaitObject::Control(int command, void* argument) {
  if (command != FI_GETWAIT && command != FI_GETWAITOBJ) return -FI_ENOSYS;
  if (argument == nullptr) return -FI_EINVAL;
  if (command == FI_GETWAITOBJ) {
    *static_cast<fi_wait_obj*>(argument) = type_;
  } else if (type_ == FI_WAIT_FD) {
    *static_cast<int*>(argument) = Open().epoll.get();
  } else if (type_ == FI_WAIT_POLLFD) {
    auto& list = *static_cast<fi_wait_pollfd*>(argument);
    list.change_index = 1;  // The one descriptor never changes.
    if (std::exchange(list.nfds, 1) == 0 || list.fd == nullptr) return -FI_ETOOSMALL;
    list.fd[0] = {Open().epoll.get(), POLLIN, 0};
  } else if (type_ == FI_WAIT_MUTEX_COND) {
    const int descriptor = Open().epoll.get();
    const std::lock_guard lock(mutex_);
    if (broadcaster_ == nullptr) broadcaster_ = std::make_unique<Broadcaster>(descriptor);
    *static_cast<fi_mutex_cond*>(argument) = broadcaster_->pair();
  } else {
    return Refuse(FI_ENODATA, "there is no wait object to get; open it with FI_WAIT_FD");
  }
  return 0;
}

void WaitObject::Add(int descriptor) { AddToEpoll(Open().epoll.get(), descriptor); }

void WaitObject::Remove(int descriptor) {
  epoll_ctl(Open().epoll.get(), EPOLL_CTL_DEL, descriptor, nullptr);
}

void WaitObject::Reset() {
  Drain(Open().bell.get());
  Drain(Open().timer.get());
}

void WaitObject::Armed() {
  const std::lock_guard lock(mutex_);
  if (broadcaster_ != nullptr) broadcaster_->Arm();
}

void WaitObject::Wake() {
  const std::lock_guard lock(mutex_);
  if (descriptors_ != nullptr) Ring(descriptors_->bell);
}

void WaitObject::WakeAfter(std::chrono::milliseconds delay) {
  const itimerspec once{.it_value = {delay.count() / 1000, delay.count() % 1000 * 1'000'000}};
  CheckSystemCall(timerfd_settime(Open().timer.get(), 0, &once, nullptr), "timerfd_settime");
}

bool WaitObject::Sleep(const Deadline& deadline) {
  const Timeout remaining = deadline.Remaining();
  const int timeout =
      remaining == kForever ? -1 : std::chrono::ceil<std::chrono::milliseconds>(remaining).count();
  pollfd watched{Open().epoll.get(), POLLIN, 0};
  return poll(&watched, 1, timeout) > 0;
}

int FiWaitable::CheckAttributes(fi_wait_obj type, fid_wait* set) {
  if (static_cast<unsigned>(type) > FI_WAIT_POLLFD) return Refuse(FI_EINVAL, "unknown wait_obj");
  if (type == FI_WAIT_SET && AsIf<WaitSet>(set) == nullptr) {
    return Refuse(FI_EINVAL, "FI_WAIT_SET needs a wait_set");
  }
  return 0;
}

FiWaitable::FiWaitable(fi_wait_obj type, fid_wait* set)
    : own_(type), set_(type == FI_WAIT_SET ? As<WaitSet>(set) : nullptr) {}
FiWaitable::~FiWaitable() = default;

WaitObject& FiWaitable::wait_object() { return set_ ? set_->wait_ : own_; }

void FiWaitable::JoinSet() {
  if (!set_) return;
  const std::lock_guard lock(set_->mutex_);
  set_->members_.push_back(this);
  set_->wait_.Wake();  // Whoever sleeps on the set has yet to arm us.
}

void FiWaitable::LeaveSet() {
  if (!set_) return;
  const std::lock_guard lock(set_->mutex_);
  std::erase(set_->members_, this);
}

int FiWaitable::ControlWait(int command, void* argument) {
  return wait_object().Control(command, argument);
}

Readiness PrepareToSleep(std::span<FiWaitable* const> all) {
  for (FiWaitable* one : all) one->wait_object().Reset();
  // Looking at one member advances endpoints that others share, so all look before any arms.
  for (int attempt = 0; attempt < kArmingAttempts; ++attempt) {
    if (std::ranges::count_if(all, &FiWaitable::TakeNews) > 0) return Readiness::kNews;
    if (std::ranges::all_of(all, &FiWaitable::Arm)) {
      for (FiWaitable* one : all) one->wait_object().Armed();
      return Readiness::kArmed;
    }
  }
  return Readiness::kUnsettled;
}

WaitSet::WaitSet(Fabric* fabric, fi_wait_obj type)
    : fid_wait{{kClass, nullptr, kWaitSetBase.get()}, kWaitSetOps.get()},
      fabric_(fabric),
      wait_(type) {}

int WaitSet::Open(fid_fabric* fabric, fi_wait_attr* attributes, fid_wait** result) {
  const fi_wait_attr asked = attributes != nullptr ? *attributes : fi_wait_attr{FI_WAIT_UNSPEC, 0};
  if (asked.flags != 0) return Refuse(FI_EINVAL, "the flags of a wait set must be 0");
  if (asked.wait_obj == FI_WAIT_NONE) return Refuse(FI_EINVAL, "a wait set needs a wait_obj");
  if (const int error = FiWaitable::CheckAttributes(asked.wait_obj, nullptr)) return error;
  *result = new WaitSet(As<Fabric>(fabric), asked.wait_obj);
  return 0;
}

int WaitSet::Close() {
  if (users() > 0) return Refuse(FI_EBUSY, "the wait set still has members; close them first");
  delete this;
  return 0;
}

int WaitSet::Control(int command, void* argument) { return wait_.Control(command, argument); }

std::unique_lock<std::recursive_mutex> WaitSet::Collect(std::vector<FiWaitable*>& all) {
  std::unique_lock lock(mutex_);
  if (members_.empty()) wait_.Reset();
  all.insert(all.end(), members_.begin(), members_.end());
  return lock;
}

Readiness WaitSet::Prepare() {
  std::vector<FiWaitable*> all;
  const auto lock = Collect(all);
  return PrepareToSleep(all);
}

int WaitSet::Wait(int timeout) {
  const Deadline deadline(timeout);
  for (;;) {
    const Readiness readiness = Prepare();
    if (readiness == Readiness::kNews) return 0;
    if (deadline.passed()) return -FI_ETIMEDOUT;
    if (readiness == Readiness::kArmed) wait_.Sleep(deadline);
  }
}

}  // namespace weft::fi
