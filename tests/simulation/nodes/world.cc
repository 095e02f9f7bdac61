#include "tests/simulation/nodes/world.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <utility>

#include "dataplane/base/bytes.h"

namespace weft::simulation {
namespace {

constexpr Instant kStart{std::chrono::hours(1)};
constexpr Instant kEndOfTime = kStart + std::chrono::minutes(10);
constexpr Duration kClockReading{40};
// Nothing can change while one fiber runs, so one that reads the clock this often waits in vain.
constexpr uint64_t kMostReadings = 100'000;
constexpr size_t kStackBytes = 256 * kKiB;

}  // namespace

World::World(uint64_t seed, bool trace) : random_(seed), trace_(trace), now_(kStart) {
  instance_ = this;
}

Instant World::ReadClock() {
  Require(running_ == nullptr || ++readings_ < kMostReadings, "a process spins and never sleeps");
  return now_ += kClockReading;
}

uint64_t World::Between(uint64_t least, uint64_t most) {
  const uint64_t floor = least << Below(std::bit_width(most / least));
  return floor + Below(std::min(floor, most - floor + 1));
}

void World::After(Duration delay, std::function<void()> action) {
  agenda_.emplace(now_ + delay, std::move(action));
}

Fiber& World::Spawn(std::function<void()> body) {
  Fiber& fiber = fibers_.emplace_back();
  fiber.body = std::move(body);
  getcontext(&fiber.entry);
  // Never freed: a process that is killed does not unwind.
  fiber.entry.uc_stack = {.ss_sp = new std::byte[kStackBytes], .ss_size = kStackBytes};
  void (*const enter)() = [] {
    Fiber& self = *Get().running_;
    self.body();
    self.dead = true;
    Get().Leave();
  };
  makecontext(&fiber.entry, enter, 0);
  ResumeAt(fiber, now_);
  return fiber;
}

void World::Enter(Fiber& fiber) {
  if (_setjmp(scheduler_) != 0) return;
  if (std::exchange(fiber.started, true)) _longjmp(fiber.place, 1);
  setcontext(&fiber.entry);
}

void World::Leave() {
  if (_setjmp(running_->place) == 0) _longjmp(scheduler_, 1);
}

void World::ResumeAt(Fiber& fiber, Instant time) {
  agenda_.emplace(time, [this, &fiber, nap = fiber.naps] {
    if (fiber.dead || fiber.naps != nap) return;
    ++fiber.naps;
    fiber.polling = false;
    running_ = &fiber;
    readings_ = 0;
    Enter(fiber);
    running_ = nullptr;
    WakeReadyFibers();
  });
}

void World::Wake(Fiber& fiber) {
  fiber.woken = true;
  if (!std::exchange(fiber.polling, false)) return;
  ResumeAt(fiber, now_ + Between(microseconds(2), microseconds(100)));
}

void World::WakeReadyFibers() {
  const auto may_be_ready = [](const Fiber& fiber) {
    return fiber.polling && !fiber.dead && !fiber.awaited.empty() && fiber.quiet_at != stirs_;
  };
  awaited_.clear();
  for (const Fiber& fiber : fibers_) {
    if (!may_be_ready(fiber)) continue;
    awaited_.insert(awaited_.end(), fiber.awaited.begin(), fiber.awaited.end());
  }
  if (awaited_.empty()) return;
  poll(awaited_.data(), awaited_.size(), 0);
  auto next = awaited_.begin();
  for (Fiber& fiber : fibers_) {
    if (!may_be_ready(fiber)) continue;
    const auto first = std::exchange(next, next + std::ssize(fiber.awaited));
    if (std::any_of(first, next, [](const pollfd& fd) { return fd.revents != 0; })) {
      Wake(fiber);
    } else {
      fiber.quiet_at = stirs_;
    }
  }
}

void World::Run(std::function<void()> main) {
  for (const Fiber& fiber = Spawn(std::move(main)); !fiber.dead;) {
    Require(!agenda_.empty() && now_ < kEndOfTime, "the run does not end");
    const auto next = agenda_.extract(agenda_.begin());
    now_ = std::max(now_, next.key());
    next.mapped()();
  }
}

void World::Sleep(Duration span) {
  ResumeAt(*running_, now_ + span);
  Leave();
}

int World::Poll(std::span<pollfd> descriptors, Instant deadline) {
  Fiber& fiber = *running_;
  if (!fiber.woken) {
    fiber.awaited = descriptors;
    fiber.polling = true;
    if (deadline != kNever) ResumeAt(fiber, deadline);
    Leave();
  }
  fiber.woken = false;
  if (descriptors.empty()) return 0;
  if (fiber.quiet_at != stirs_) return poll(descriptors.data(), descriptors.size(), 0);
  for (pollfd& descriptor : descriptors) descriptor.revents = 0;
  return 0;
}

void World::Mix(uint64_t value) {
  constexpr uint64_t kOddMultiplier = 0x9e3779b97f4a7c15;
  digest_ = (std::rotl(digest_, 23) ^ value) * kOddMultiplier + now_.time_since_epoch().count();
}

void World::Note(const std::string& text) {
  Mix(std::hash<std::string>()(text));
  if (trace_) Print(text);
}

void World::Print(const std::string& text) const {
  const std::chrono::duration<double> time = now_ - kStart;
  std::fprintf(stderr, "%10.6f %s\n", time.count(), text.c_str());
}

void World::Fail(const std::string& text) const {
  Print("FAILED: " + text);
  _exit(1);
}

}  // namespace weft::simulation

using weft::simulation::World;

// These take the place of the C library's, for the shared libraries too.
// NOLINTBEGIN(readability-identifier-naming)
#pragma GCC visibility push(default)
extern "C" {

int clock_gettime(clockid_t clock, timespec* time) noexcept {
  if (!World::Exists()) return static_cast<int>(syscall(SYS_clock_gettime, clock, time));
  const int64_t nanoseconds = World::Get().ReadClock().time_since_epoch().count();
  *time = {.tv_sec = nanoseconds / std::nano::den, .tv_nsec = nanoseconds % std::nano::den};
  return 0;
}

ssize_t getrandom(void* buffer, size_t size, unsigned flags) {
  if (!World::Exists()) return syscall(SYS_getrandom, buffer, size, flags);
  std::generate_n(static_cast<uint8_t*>(buffer), size, [] { return World::Get().Bits(); });
  return static_cast<ssize_t>(size);
}

int ppoll(pollfd* descriptors, nfds_t count, const timespec* timeout, const sigset_t* /*mask*/) {
  World& world = World::Get();
  if (timeout == nullptr) return world.Poll({descriptors, count}, weft::kNever);
  const auto span = std::chrono::seconds(timeout->tv_sec) + weft::Duration(timeout->tv_nsec);
  return world.Poll({descriptors, count}, world.now() + span);
}
}
#pragma GCC visibility pop

// The linker's --wrap sends the program's own calls here.
extern "C" {

decltype(send) __real_send;
decltype(sendmsg) __real_sendmsg;
decltype(close) __real_close;
decltype(epoll_ctl) __real_epoll_ctl;
decltype(eventfd_write) __real_eventfd_write;
decltype(getrlimit) __real_getrlimit;
decltype(syscall) __real_syscall;

// The size of a link's buffers follows the memlock limit, which must not make runs differ.
int __wrap_getrlimit(__rlimit_resource resource, rlimit* limit) {
  if (resource != RLIMIT_MEMLOCK) return __real_getrlimit(resource, limit);
  *limit = {RLIM_INFINITY, RLIM_INFINITY};
  return 0;
}

// One thread needs no barrier, and a real one would interrupt the machine's other cores.
long __wrap_syscall(long number, long first, long second, long third) {
  return number == SYS_membarrier ? 0 : __real_syscall(number, first, second, third);
}

ssize_t __wrap_send(int socket, const void* bytes, size_t size, int flags) {
  World::Stir();
  return __real_send(socket, bytes, size, flags);
}

ssize_t __wrap_sendmsg(int socket, const msghdr* message, int flags) {
  World::Stir();
  return __real_sendmsg(socket, message, flags);
}

int __wrap_eventfd_write(int fd, eventfd_t value) {
  World::Stir();
  return __real_eventfd_write(fd, value);
}

int __wrap_close(int fd) {
  World::Stir();
  return __real_close(fd);
}

int __wrap_epoll_ctl(int epoll, int operation, int fd, epoll_event* event) {
  World::Stir();
  return __real_epoll_ctl(epoll, operation, fd, event);
}
}
// NOLINTEND(readability-identifier-naming)
