#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "dataplane/base/clock.h"
#include "dataplane/ring/wake_hints.h"
#include "weft/status.h"

namespace weft {

class LocalChannel;

// An endpoint's channels on this node, and which of them each poll looks at.
//
// When there are many, those that have been quiet are *parked*. To its peer, a parked channel looks
// asleep: the peer's next record comes with a wake hint, which a poll sees, and a ring on the
// socket.
class PairedChannels {
 public:
  // `epoll` comes to watch the channels' sockets. Without `wake_hints`, no channel is parked.
  PairedChannels(int epoll, WakeHints* wake_hints)
      : wake_hints_(wake_hints != nullptr ? wake_hints : &unshared_), epoll_(epoll) {}

  bool empty() const { return polled_.empty() && parked_count_ == 0; }
  std::span<LocalChannel* const> polled() const { return polled_; }
  size_t parked() const { return parked_count_; }
  bool has_wake_hints() const { return wake_hints_->any(); }

  // Has the socket's events come with `number`. Call it before the channel is paired and added.
  Status WatchSocket(int socket, uint32_t number) const;
  void Add(LocalChannel& channel);
  void Remove(LocalChannel& channel);
  void Unpark(LocalChannel& channel);
  // Unparks those whose peers have set a hint, and returns their number.
  size_t TakeWakeHints();
  void ParkQuiet(Instant now);

 private:
  WakeHints* wake_hints_;
  std::vector<LocalChannel*> polled_;
  const int epoll_;
  std::array<std::vector<LocalChannel*>, WakeHints::kBits> parked_;  // By their bit of the hints.
  size_t parked_count_ = 0;
  uint32_t added_ = 0;
  Instant next_parking_;
  WakeHints unshared_;
};

}  // namespace weft
