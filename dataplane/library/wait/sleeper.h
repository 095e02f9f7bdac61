#pragma once

#include <poll.h>

#include <span>
#include <vector>

#include "dataplane/base/clock.h"
#include "dataplane/base/fork.h"
#include "dataplane/library/wait/pollable.h"

namespace weft {

// A descriptor by which one thread wakes another.
class Alarm {
 public:
  // Does nothing if it is open already.
  Status Open();
  int fd() const { return fd_.get(); }
  void Ring() const;
  void Silence() const;

 private:
  PrivateFd fd_;
};

// One thread's sleep on some endpoints: Prepare, Block if that was true, and Finish in any case.
class Sleeper {
 public:
  // False if there is work after all. Until Finish, whoever else advances an endpoint rings
  // `alarm`.
  bool Prepare(std::span<Pollable* const> endpoints, const Alarm& alarm);
  // Returns whether anything but the time ended the sleep. It needs no lock, and is a cancellation
  // point.
  bool Block(Instant deadline);
  // `endpoints` are those of Prepare, with null for any that has gone since.
  void Finish(std::span<Pollable* const> endpoints, const Alarm& alarm);

 private:
  std::vector<pollfd> fds_;
  Instant timers_due_;
};

inline timespec ToTimespec(Duration span) {
  return {.tv_sec = span.count() / 1'000'000'000, .tv_nsec = span.count() % 1'000'000'000};
}

}  // namespace weft
