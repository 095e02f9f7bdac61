// Chooses which of the link's flows each batch of a connection takes. A network may cap what one
// flow carries, so a fast connection spreads over all that work. It may also drop one flow alone,
// as a stale NAT entry does, so a connection that hears nothing looks for another.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "dataplane/base/clock.h"
#include "dataplane/link/link.h"

namespace weft {

class Flows {
 public:
  // The two ends must have different seeds, or their searches might miss each other for ever.
  Flows(size_t count, uint64_t seed) : count_(count), random_(seed) {}

  // The flow for all traffic that is not spread.
  uint8_t home() const { return home_; }
  // Each call gives another of those that are known to work.
  uint8_t Next();
  size_t working() const;
  // A flow that is not known to work, if it is time to send a ping on one.
  std::optional<uint8_t> TakeTrial(Instant now);

  // The peer has acknowledged nothing for long, so the home moves now and then until it does.
  void OnSilence(Instant now);
  void OnAcknowledged(uint8_t flow) {
    strikes_[flow] = 0;
    if (searching_) [[unlikely]] {
      searching_ = false;
      home_ = flow;
    }
  }
  // The whole of a burst was lost.
  void OnLost(uint8_t flow);

 private:
  // A flow works until it has lost this many bursts in a row.
  static constexpr uint8_t kStrikes = 16;

  bool works(size_t flow) const { return strikes_[flow] < kStrikes; }

  const size_t count_;
  uint64_t random_;
  std::array<uint8_t, kMaxFlows> strikes_ = [] {
    std::array<uint8_t, kMaxFlows> untried{};
    untried.fill(kStrikes);
    return untried;
  }();
  uint8_t home_ = 0;
  uint8_t last_ = 0;
  uint8_t next_trial_ = 0;
  bool searching_ = false;
  Instant trials_at_;
  Instant move_at_;
};

}  // namespace weft
