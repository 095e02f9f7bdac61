#include "dataplane/transport/congestion_control.h"

#include <algorithm>
#include <chrono>

namespace weft {
namespace {

// After the first loss the window grows by this, or by an eighth if that is less.
constexpr uint64_t kGrowthPerRoundTrip = 16 * kKiB;
// Loss of up to one byte in this many is taken for noise, unless a queue is standing.
constexpr uint64_t kHeavyLossOneIn = 8;
// A queue is standing if every round trip of an epoch is this much above the least. That is long
// for a switch, but a receiver that shares its core keeps packets waiting nearly this long.
constexpr Duration kStandingQueue = std::chrono::milliseconds(2);
constexpr Duration kBaseRttLifetime = std::chrono::seconds(10);
// An epoch needs this many reports or this many losses. With fewer of both, random loss of 5% would
// often look heavy.
constexpr uint32_t kEpochReports = 64;
constexpr uint32_t kEpochLosses = 8;
// Heavy loss that recurs within this many epochs is put down to a shallow queue.
constexpr uint32_t kSuspicionEpochs = 2;
constexpr Duration kOverflowRttLifetime = std::chrono::seconds(1);

}  // namespace

void CongestionControl::OnAcknowledged(uint64_t number, uint64_t bytes, uint64_t in_flight) {
  if (!Count(number, bytes)) return;
  const bool window_in_use = in_flight >= window_ / 2;
  if (!window_in_use || loss_is_heavy() || queue_is_standing()) return;
  if (latest_rtt_ >= overflow_rtt_) return;
  if (slow_start_) {
    window_ += bytes;
  } else if (bytes_toward_growth_ += bytes; bytes_toward_growth_ >= window_) {
    bytes_toward_growth_ = 0;
    window_ += std::min(kGrowthPerRoundTrip, window_ / 8);
  }
  window_ = std::min(window_, kMaxWindow);
}

void CongestionControl::OnLost(uint64_t number, uint64_t bytes) {
  if (!Count(number, bytes)) return;
  epoch_.lost_bytes += bytes;
  ++epoch_.losses;
  slow_start_ = false;
}

void CongestionControl::OnRtt(Instant now, Duration sample) {
  if (now >= base_rtt_expires_) {
    // The least round trip is measured afresh now and then, as the route may have changed.
    base_rtt_ = next_base_rtt_;
    next_base_rtt_ = Duration::max();
    base_rtt_expires_ = now + kBaseRttLifetime;
  }
  if (now >= overflow_rtt_expires_) overflow_rtt_ = Duration::max();
  latest_rtt_ = sample;
  base_rtt_ = std::min(base_rtt_, sample);
  next_base_rtt_ = std::min(next_base_rtt_, sample);
  epoch_.least_rtt = std::min(epoch_.least_rtt, sample);
}

void CongestionControl::Review(Instant now, uint64_t next_number) {
  if (!epoch_.spans_round_trip) return;
  if (epoch_.reports < kEpochReports && epoch_.losses < kEpochLosses) return;
  if (loss_is_heavy()) {
    if (epochs_of_suspicion_ > 0 && base_rtt_ != Duration::max()) {
      overflow_rtt_ = base_rtt_ + std::max((latest_rtt_ - base_rtt_) / 2, base_rtt_ / 4);
      overflow_rtt_expires_ = now + kOverflowRttLifetime;
    }
    epochs_of_suspicion_ = kSuspicionEpochs;
  } else if (epochs_of_suspicion_ > 0) {
    --epochs_of_suspicion_;
  }
  uint64_t counts_from = epoch_.counts_from;
  if (loss_is_heavy() || (epoch_.losses > 0 && queue_is_standing())) {
    const uint64_t delivered = window_ * (epoch_.bytes - epoch_.lost_bytes) / epoch_.bytes;
    window_ = std::max(kMinWindow, std::clamp(delivered, window_ / 2, window_ * 3 / 4));
    counts_from = next_number;
  }
  epoch_ = {.counts_from = counts_from, .ends_after = next_number};
}

bool CongestionControl::Count(uint64_t number, uint64_t bytes) {
  if (number < epoch_.counts_from) return false;
  epoch_.spans_round_trip |= number >= epoch_.ends_after;
  epoch_.bytes += bytes;
  ++epoch_.reports;
  return true;
}

bool CongestionControl::loss_is_heavy() const {
  return epoch_.lost_bytes * kHeavyLossOneIn > epoch_.bytes;
}

bool CongestionControl::queue_is_standing() const {
  return epoch_.least_rtt != Duration::max() && epoch_.least_rtt - base_rtt_ > kStandingQueue;
}

}  // namespace weft
