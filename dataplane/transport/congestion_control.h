// How much may be in flight, and how fast it may leave. The window follows the queueing delay,
// which it holds at a target of a millisecond or two. The target falls as the rate over the weight
// rises, so connections that share a queue agree only when their rates follow their weights.
//
// Twice a second, all senders *drain*: they take their own bytes out of the queues at the same
// moment. That shows each the path's least round trip, and how much of the queue belongs to
// traffic that does not keep it short, such as TCP. The target then rises to match that traffic.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>

#include "dataplane/base/bytes.h"
#include "dataplane/base/clock.h"
#include "dataplane/transport/least_round_trip.h"
#include "dataplane/transport/loss_limit.h"
#include "dataplane/transport/pacer.h"
#include "dataplane/transport/rivals.h"
#include "dataplane/transport/tenant.h"

namespace weft {

class CongestionControl {
 public:
  // `clock_offset` takes an Instant to the time of day. `tenant` must outlive it.
  CongestionControl(Tenant& tenant, std::shared_ptr<Rivals> rivals, Duration clock_offset);

  uint64_t window() const { return drain_ ? drain_->window : window_; }
  // Waiting until this much may leave costs less than sending many short bursts.
  uint64_t good_burst() const { return good_burst_; }
  const Pacer& pacer() const { return pacer_; }
  Duration least_round_trip() const { return least_.value(); }
  // What the path has delivered lately.
  double bytes_per_second() const { return rate_; }

  // `in_flight` includes these bytes.
  void OnSent(Instant now, uint64_t bytes, uint64_t in_flight) {
    pacer_.Spend(now, bytes);
    round_.most_in_flight = std::max(round_.most_in_flight, in_flight);
  }
  // Bytes have had to wait for the window or for the pacer.
  void OnHeldBack() { round_.held_back = true; }

  // An acknowledgement brings these calls in this order. The first and the third each report
  // neighbouring packets of one burst.
  void OnAcknowledged(Instant sent_at, uint64_t bytes) {
    round_.delivered += bytes;
    loss_limit_.OnAcknowledged(sent_at, bytes);
    if (window_ < goal_) Grow(bytes);
  }
  void OnRoundTrip(Instant now, Instant sent_at, Duration sample);
  void OnLost(Instant sent_at, uint64_t bytes);
  void Review(Instant now) {
    if (now >= review_at_) Decide(now);
  }

 private:
  // The evidence for one decision. It spans a round trip, and a least time.
  struct Round {
    Instant start;
    bool spans_round_trip = false;
    bool held_back = false;
    Duration least_sample = Duration::max();
    uint64_t delivered = 0;
    uint64_t most_in_flight = 0;
  };
  struct Drain {
    Instant start;
    Duration round_trip{};  // As it was at the start.
    uint64_t window = 0;
    Duration refill_time{};
    Duration least_sample = Duration::max();
  };

  void Grow(uint64_t bytes);
  void Decide(Instant now);
  void EndRound(Instant now);
  void FollowDelay(uint64_t used, double correction);
  void DrainIfDue(Instant now, uint64_t used);
  void EndDrainIfDone(Instant now);
  void SetForeignQueue(Duration queue);
  void SetTarget();
  void SetPace(Instant now);
  // What keeps our part of the path against foreign traffic. It is 0 if there is none.
  uint64_t ContestedWindow() const;
  Duration QueueOf(Duration sample) const {
    return std::max(sample - least_.value(), Duration::zero());
  }
  bool IsShort(Duration queue) const { return queue < own_target_ / 3; }

  Tenant& tenant_;
  const std::shared_ptr<Rivals> rivals_;
  const Duration clock_offset_;

  uint64_t window_;
  uint64_t goal_;        // The window grows to this as acknowledgements come.
  double growth_ = 1;    // By this much for each byte acknowledged.
  double boldness_ = 1;  // The least growth while the queue is short. It doubles with each round.
  uint64_t good_burst_ = 0;
  Pacer pacer_;
  LossLimit loss_limit_;

  LeastRoundTrip least_;
  Duration latest_queue_{};
  Duration standing_queue_{};  // The least of the last round.
  Duration longest_queue_{};   // The longest that has stood lately.
  Instant above_target_since_ = kNever;
  bool overshooting_ = false;
  Duration own_target_{};
  Duration target_{};
  double rate_ = 0;
  double best_rate_ = 0;

  Round round_;
  Instant review_at_;
  Instant samples_count_from_;
  std::optional<Drain> drain_;
  Instant next_drain_;
  Instant refilled_at_;  // Until then, a short queue is only the trace of the last drain.
  Duration foreign_queue_{};
  int contested_drains_ = 0;  // Foreign traffic is taken to be there for so many more drains.
};

}  // namespace weft
