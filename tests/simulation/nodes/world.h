// Virtual time, seeded chance, and coroutines that stand for processes. Together they are the only
// source of order in a run. The program's clock_gettime, getrandom and ppoll end here.
#pragma once

#include <poll.h>
#include <ucontext.h>

#include <csetjmp>
#include <deque>
#include <functional>
#include <map>
#include <random>
#include <span>
#include <string>

#include "dataplane/base/clock.h"
#include "dataplane/base/text.h"

namespace weft::simulation {

using std::chrono::microseconds;
using std::chrono::milliseconds;
using std::chrono::seconds;

struct Fiber {
  std::function<void()> body;
  ucontext_t entry{};
  // Where it goes on, once it has started. Unlike swapcontext, a jump makes no system call.
  std::jmp_buf place{};
  std::span<pollfd> awaited;
  uint64_t naps = 0;      // Tells the timer of this nap from those of earlier ones.
  uint64_t quiet_at = 0;  // The count of stirs at which nothing that it awaits was ready.
  bool started = false;
  bool polling = false;
  bool woken = false;
  bool dead = false;
};

// There is one in a process, and it lasts until the process exits.
class World {
 public:
  World(uint64_t seed, bool trace);
  static World& Get() { return *instance_; }
  static bool Exists() { return instance_ != nullptr; }

  Instant now() const { return now_; }
  // Takes a little time, so that a loop that waits for the clock ends.
  Instant ReadClock();

  uint64_t Bits() { return random_(); }
  uint64_t Below(uint64_t bound) { return Bits() % bound; }
  bool OneIn(uint64_t count) { return Below(count) == 0; }
  bool PerMille(uint64_t chance) { return Below(1000) < chance; }
  // Each order of magnitude is about as likely as another. `least` is not 0.
  uint64_t Between(uint64_t least, uint64_t most);
  Duration Between(Duration least, Duration most) {
    return Duration(Between(least.count(), most.count()));
  }

  void After(Duration delay, std::function<void()> action);
  Fiber& Spawn(std::function<void()> body);
  // Ends the fiber's Poll, or else its next.
  void Wake(Fiber& fiber);
  // Runs until `main` returns.
  void Run(std::function<void()> main);

  // Time jumps, as if the whole cluster had been suspended.
  void Skip(Duration span) { now_ += span; }

  // These three are for fibers. The descriptors are real.
  Fiber& running() const { return *running_; }
  void Sleep(Duration span);
  int Poll(std::span<pollfd> descriptors, Instant deadline);

  // Something has been done that may make a descriptor ready. Until then, none is asked again.
  static void Stir() { ++stirs_; }

  // Adds to the digest, which differs between two runs if anything in them does.
  void Mix(uint64_t value);
  void Note(const std::string& text);
  uint64_t digest() const { return digest_; }
  [[noreturn]] void Fail(const std::string& text) const;

 private:
  void ResumeAt(Fiber& fiber, Instant time);
  void Enter(Fiber& fiber);
  void Leave();
  void WakeReadyFibers();
  void Print(const std::string& text) const;

  static inline World* instance_ = nullptr;
  static inline uint64_t stirs_ = 1;
  std::mt19937_64 random_;
  const bool trace_;
  Instant now_;
  uint64_t digest_ = 0;
  std::multimap<Instant, std::function<void()>> agenda_;
  std::deque<Fiber> fibers_;
  Fiber* running_ = nullptr;
  uint64_t readings_ = 0;  // Of the clock, since that fiber last slept.
  std::jmp_buf scheduler_{};
  std::vector<pollfd> awaited_;
};

template <typename... Parts>
void Require(bool holds, const Parts&... complaint) {
  if (!holds) World::Get().Fail(Concat(complaint...));
}

}  // namespace weft::simulation
