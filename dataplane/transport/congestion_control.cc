#include "dataplane/transport/congestion_control.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "dataplane/link/link.h"

namespace weft {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

constexpr uint64_t kFirstWindow = 128 * kKiB;
constexpr uint64_t kLargestWindow = 64 * kMiB;

// The target is this at this rate and the default weight, and goes with the inverse fourth root of
// the rate: 1.1 ms at 1 Gb/s, and 0.5 ms at 25 Gb/s. That stays above the jitter of busy hosts.
constexpr Duration kReferenceTarget = milliseconds(2);
constexpr double kReferenceRate = 100e6 / 8;
constexpr Duration kLongestOwnTarget = milliseconds(5);
// Beside foreign traffic, the target is this many times its queue, which gives us two fifths.
constexpr double kForeignQueueFactor = 1.7;
// Where a queue overflows instead, light loss leaves us this part of the best rate that we have
// had. A competitor that ignores loss, as BBR does, would otherwise take everything.
constexpr double kContestedShare = 0.4;
constexpr int kContestedDrains = 6;
// Without foreign traffic, the best rate and the longest queue fade by this much at each drain.
constexpr double kFading = 0.9;

// Only a delay that lasts this long counts, since a poller is often without a core for less.
constexpr Duration kShortestRound = milliseconds(1);
// A round that is longer than this has a pause in it.
constexpr Duration kLongestRound = milliseconds(200);
constexpr Duration kOvershootTime = milliseconds(2);
constexpr double kLeastBoldness = 1.0 / 64;
// A queue below this part of the target cannot be told from jitter, so no loss is put down to it.
constexpr int kLeastOverflowDivisor = 8;

// The period doubles until it holds this many round trips, which bounds what draining costs.
constexpr Duration kDrainPeriod = milliseconds(500);
constexpr int kRoundTripsPerDrain = 12;
// A drain lasts a round trip and this, which covers the difference between nodes' clocks.
constexpr Duration kDrainMargin = milliseconds(3);
// It leaves at most this part of what the empty path holds, and at least one ordinary datagram.
constexpr double kDrainedPart = 0.9;
constexpr uint64_t kLeastDrainWindow = 1500;

// The pacer runs ahead of the window, so that it only smooths what the window allows.
constexpr double kPaceGain = 1.25;
// A drain leaves a gap in the path, and filling that quickly would put its bytes into the queue.
constexpr double kRefillGain = 1.08;
// A burst holds this much time's worth, and at least two ordinary datagrams.
constexpr Duration kBurstTime = microseconds(250);
constexpr uint64_t kLeastBurst = 3000;

uint64_t Scaled(uint64_t bytes, double factor) {
  return static_cast<uint64_t>(static_cast<double>(bytes) * factor);
}

Duration Scaled(Duration span, double factor) {
  return std::chrono::duration_cast<Duration>(span * factor);
}

}  // namespace

CongestionControl::CongestionControl(Tenant& tenant, std::shared_ptr<Rivals> rivals,
                                     Duration clock_offset)
    : tenant_(tenant),
      rivals_(std::move(rivals)),
      clock_offset_(clock_offset),
      window_(kFirstWindow),
      goal_(kFirstWindow) {
  SetTarget();
  SetPace({});
}

void CongestionControl::Grow(uint64_t bytes) {
  const bool in_use = round_.held_back || round_.most_in_flight >= window_ / 2;
  if (!in_use || overshooting_ || drain_) return;
  window_ = std::min(goal_, window_ + 1 + Scaled(bytes, growth_));
}

void CongestionControl::OnRoundTrip(Instant now, Instant sent_at, Duration sample) {
  least_.OnSample(now, sample);
  latest_queue_ = sample - least_.value();
  if (latest_queue_ <= target_) {
    above_target_since_ = kNever;
    overshooting_ = false;
  } else {
    above_target_since_ = std::min(above_target_since_, now);
    overshooting_ = now - above_target_since_ >= kOvershootTime;
  }
  if (sent_at < samples_count_from_) return;
  Duration& least_sample = drain_ ? drain_->least_sample : round_.least_sample;
  least_sample = std::min(least_sample, sample);
  round_.spans_round_trip |= sent_at >= round_.start;
}

// The latest sample is of a packet that followed the lost ones, and so met the same queue.
void CongestionControl::OnLost(Instant sent_at, uint64_t bytes) {
  const Duration overflow = std::max(longest_queue_ / 2, own_target_ / kLeastOverflowDivisor);
  loss_limit_.OnLost(sent_at, bytes, /*queue_was_short=*/latest_queue_ < overflow);
}

void CongestionControl::Decide(Instant now) {
  if (drain_) return EndDrainIfDone(now);
  if (round_.least_sample == Duration::max()) return;
  // What the window really allowed, if the sender had less to send.
  const uint64_t used = round_.held_back ? window_ : std::min(window_, round_.most_in_flight);
  if (now >= next_drain_) DrainIfDue(now, used);
  if (drain_ || !round_.spans_round_trip) return;

  const Duration queue = QueueOf(round_.least_sample);
  if (round_.start < refilled_at_ && queue < standing_queue_) return EndRound(now);
  standing_queue_ = queue;
  longest_queue_ = std::max(longest_queue_, std::min(standing_queue_, target_));
  // A round with a pause in it says little about the path, but it does not last.
  const double rate = static_cast<double>(round_.delivered) / Seconds(now - round_.start);
  const double novelty = std::min(0.5, Seconds(now - round_.start) / Seconds(8 * kShortestRound));
  rate_ += (rate - rate_) * novelty;
  best_rate_ = std::max(best_rate_, rate_);
  SetTarget();
  FollowDelay(used, rivals_->Correction(now, rate_, tenant_.weight_of_connection()));
  EndRound(now);
}

void CongestionControl::FollowDelay(uint64_t used, double correction) {
  // A change shows only in the round after next, so each round makes half of the correction.
  const Duration least = least_.value();
  const double factor =
      std::sqrt(Seconds(least + Scaled(target_, correction)) / Seconds(least + standing_queue_));
  const bool in_use = used >= window_ / 2;
  if (standing_queue_ >= target_ / 3) {
    if (in_use) boldness_ = 0;
  } else if (in_use) {
    boldness_ = std::clamp(2 * boldness_, kLeastBoldness, 1.0);
  }
  if (factor >= 1) {
    // Foreign traffic that has just come has pushed the window far down, before a drain showed it.
    growth_ = window_ < ContestedWindow() / 2 ? 1 : std::clamp(factor - 1, boldness_, 1.0);
    goal_ = std::min(kLargestWindow, Scaled(window_, 1 + growth_));
    return;
  }
  // A sender of a few small messages has not caused the delay, and keeps its window.
  if (in_use || used > kFirstWindow / 2) {
    window_ = std::max({kLeastWindow, window_ / 2, Scaled(used, factor)});
  }
  goal_ = window_;
}

void CongestionControl::EndRound(Instant now) {
  const Duration round_trip = least_.value() + standing_queue_;
  const bool heavy = loss_limit_.EndRound(
      {.now = now,
       .round_trip = round_trip,
       .window = window_,
       .window_in_use = round_.held_back || round_.most_in_flight >= window_ / 2,
       .light_loss_floor = ContestedWindow(),
       .weight = tenant_.weight_of_connection()});
  const bool filling = round_.held_back && !IsShort(standing_queue_);
  const Duration span = std::min(now - round_.start, kLongestRound);
  tenant_.crowd->OnRound(now, filling ? span : Duration());
  if (filling) rivals_->OnRound(now, span, round_.delivered, tenant_.weight_of_connection());
  if (heavy) best_rate_ = std::max(rate_, best_rate_ * kFading);
  window_ = std::min(window_, loss_limit_.bytes());
  goal_ = std::min(goal_, loss_limit_.bytes());
  SetPace(now);
  round_ = {.start = now};
  review_at_ = now + kShortestRound;
}

uint64_t CongestionControl::ContestedWindow() const {
  if (contested_drains_ == 0) return 0;
  return static_cast<uint64_t>(best_rate_ * kContestedShare *
                               Seconds(least_.value() + standing_queue_));
}

void CongestionControl::DrainIfDue(Instant now, uint64_t used) {
  const Duration round_trip = least_.value() + standing_queue_;
  // A sender that was idle at the appointed time would drain alone, and learn nothing.
  const bool on_time = now - next_drain_ <= round_trip + kDrainMargin;
  Duration period = kDrainPeriod;
  while (period < kRoundTripsPerDrain * round_trip) period *= 2;
  next_drain_ = now + period - (now.time_since_epoch() + clock_offset_) % period;

  if (IsShort(standing_queue_)) return SetForeignQueue({});
  if (!on_time || (used < window_ / 2 && used <= kFirstWindow / 2)) return;
  // One that came late has taken the others' queue for a part of the path, so it goes below that.
  const Duration kept = std::clamp(least_.value() - own_target_, Duration::zero(),
                                   Scaled(least_.value(), kDrainedPart));
  drain_ = {
      .start = now,
      .round_trip = round_trip,
      .window = std::max(kLeastDrainWindow, Scaled(used, Seconds(kept) / Seconds(round_trip))),
      .refill_time = Scaled(round_trip - kept, 1 / (kRefillGain - 1))};
  samples_count_from_ = now;
  review_at_ = now + round_trip + kDrainMargin;
  good_burst_ = std::min(good_burst_, std::max(kLeastDrainWindow, drain_->window / 4));
}

void CongestionControl::EndDrainIfDone(Instant now) {
  if (drain_->least_sample == Duration::max()) return;
  const Duration left = QueueOf(drain_->least_sample);
  if (!IsShort(left) && now < drain_->start + 2 * (drain_->round_trip + kDrainMargin)) return;
  if (IsShort(left)) refilled_at_ = now + drain_->refill_time;
  drain_.reset();
  SetForeignQueue(left);
  SetPace(now);
  samples_count_from_ = now;
  round_ = {.start = now};
  review_at_ = now + kShortestRound;
}

void CongestionControl::SetForeignQueue(Duration queue) {
  foreign_queue_ = queue;
  contested_drains_ = IsShort(queue) ? std::max(contested_drains_ - 1, 0) : kContestedDrains;
  if (contested_drains_ == 0) best_rate_ *= kFading;
  longest_queue_ = Scaled(longest_queue_, kFading);
  SetTarget();
}

void CongestionControl::SetTarget() {
  const double slowness = kReferenceRate * tenant_.weight_of_connection() / std::max(rate_, 1.0);
  own_target_ =
      std::min(kLongestOwnTarget, Scaled(kReferenceTarget, std::sqrt(std::sqrt(slowness))));
  target_ = std::max(own_target_, Scaled(foreign_queue_, kForeignQueueFactor));
}

void CongestionControl::SetPace(Instant now) {
  // Until the round trip is known, the first window goes at once.
  const Duration round_trip = std::max<Duration>(least_.value() + standing_queue_, microseconds(1));
  const double gain = now < refilled_at_ ? kRefillGain : kPaceGain;
  const double rate = gain * static_cast<double>(goal_) / Seconds(round_trip);
  const auto burst = static_cast<uint64_t>(rate * Seconds(kBurstTime));
  good_burst_ = std::clamp<uint64_t>(std::min(burst, window_ / 4), kLeastBurst, kMaxBurstBytes);
  pacer_.SetRate(rate, good_burst_);
}

}  // namespace weft
