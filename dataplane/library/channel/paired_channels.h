#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "dataplane/base/clock.h"
#include "dataplane/ring/wake_hints.h"

namespace weft {

class LocalChannel;

// An endpoint's channels on this node, and which of them each poll looks at.
//
// When there are many, those that have been quiet are *parked*. To its peer, a parked channel looks
// asleep: the peer's next record comes with a knock, which a poll sees, and a ring on the socket.
class PairedChannels {
 public:
  // Without a `wake_hints`, which peers must hold too, none is parked.
  explicit PairedChannels(WakeHints* wake_hints)
      : wake_hints_(wake_hints != nullptr ? wake_hints : &unshared_) {}

  bool empty() const { return polled_.empty() && parked_count_ == 0; }
  std::span<LocalChannel* const> polled() const { return polled_; }
  size_t parked() const { return parked_count_; }
  bool any() const { return wake_hints_->any(); }

  void Add(LocalChannel& channel);
  void Remove(LocalChannel& channel);
  void Unpark(LocalChannel& channel);
  // Unparks those whose peers have any, and returns their number.
  size_t TakeWakeHints();
  void ParkQuiet(Instant now);

 private:
  WakeHints* wake_hints_;
  std::vector<LocalChannel*> polled_;
  std::array<std::vector<LocalChannel*>, WakeHints::kBits>
      parked_;  // By the bit that they knock on.
  size_t parked_count_ = 0;
  uint32_t added_ = 0;
  Instant next_parking_;
  WakeHints unshared_;
};

}  // namespace weft
