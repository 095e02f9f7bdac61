#pragma once

#include <cstddef>
#include <cstdint>

#include "dataplane/base/clock.h"
#include "weft/status.h"

namespace weft {

class Alarm;
// Counters hold operations for their endpoints, and never look inside.
struct Op;

inline constexpr Duration kDefaultPeerTimeout = std::chrono::seconds(30);

// An endpoint, as the queues, counters and threads that drive it see it.
class Pollable {
 public:
  // The descriptors on which a sleeping thread hears of the endpoint's work.
  struct Descriptors {
    int doorbell = -1;      // The gateway and the attachment's thread ring it.
    int peer_sockets = -1;  // An epoll set of the sockets of local peers.
  };

  // Makes one pass over all that may have work, and returns how much it did.
  virtual size_t Progress() = 0;
  // Makes one pass on the program's behalf, and runs the timers that are due.
  virtual size_t Poll() = 0;
  // Changes with each Poll, which shows the progress thread that it is not needed.
  virtual uint32_t polls() const = 0;
  virtual void TickIfDue(Instant now) = 0;

  // Asks all who could bring work to wake us. Returns when a sleeper must wake for the timers.
  virtual Instant Arm() = 0;
  // Whether any of them does so without a fence.
  virtual bool has_spared_wakers() const = 0;
  // Takes that request back, and rings the sleepers' alarms.
  virtual void Disarm() = 0;
  virtual void AddSleeper(const Alarm& alarm) = 0;
  virtual void RemoveSleeper(const Alarm& alarm) = 0;
  virtual Descriptors descriptors() const = 0;
  virtual void ReadSockets(bool doorbell, bool peer_sockets) = 0;

  // The program has taken entries from one of the endpoint's queues.
  virtual void OnEntriesTaken(bool queue_was_full) = 0;
  // A counter has reached the threshold of this operation.
  virtual void OnTriggered(Op& op) = 0;

  // How many unexpected messages the endpoint holds if they have stopped their senders, or else 0.
  virtual uint64_t jam() const = 0;
  virtual Status ExplainJam() const = 0;
  virtual Duration peer_timeout() const = 0;

 protected:
  ~Pollable() = default;
};

}  // namespace weft
