#include "dataplane/transport/loss_recovery.h"

#include <algorithm>
#include <bit>

namespace weft {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

// On a path that keeps order, a packet is lost once one this much later has arrived.
constexpr uint64_t kPacketThreshold = 3;
// For this long after the peer has seen reordering, only time can declare a packet lost.
constexpr Duration kReorderingMemory = std::chrono::seconds(2);
// Flows take different paths, so a packet that only those of other flows have passed gets this long
// on top.
constexpr Duration kSkewOfFlows = milliseconds(2);
constexpr Duration kTimerSlack = microseconds(100);
// Unanswered pings back off to this, so a peer that was only descheduled costs a few of them.
constexpr Duration kMaxProbeInterval = milliseconds(250);
constexpr unsigned kMaxBackoffShift = 12;
constexpr size_t kFirstRingSize = 8;

// The bits of the packets in `burst` whose numbers are below `number`.
uint64_t MaskBelow(const SentBurst& burst, uint64_t number) {
  if (number <= burst.first_number) return 0;
  const uint64_t count = number - burst.first_number;
  return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
}

}  // namespace

void LossRecovery::Grow() {
  std::rotate(bursts_.begin(), bursts_.begin() + static_cast<ptrdiff_t>(head_), bursts_.end());
  head_ = 0;
  bursts_.resize(std::max(kFirstRingSize, 2 * count_));
  capacity_ = bursts_.size();
}

LossRecovery::Sample LossRecovery::OnAck(Instant now, const wire::Ack& ack) {
  const uint64_t end = ack.header.largest + 1;
  const bool is_newest = end > acknowledged_end_;
  if (is_newest) {
    acknowledged_end_ = end;
    probes_unanswered_ = 0;
  }
  if ((ack.header.flags & wire::kSawReordering) != 0) reordering_until_ = now + kReorderingMemory;

  // Both the ranges and the bursts are walked from the oldest.
  uint64_t begin = end;
  const std::span ranges(ack.ranges, ack.header.range_count);
  for (const wire::AckRange& range : ranges) begin -= range.received + range.missing;
  Instant newest_sent_at = kNever;
  size_t index = 0;
  for (auto range = ranges.rbegin(); range != ranges.rend(); ++range) {
    const Range numbers{begin + range->missing, begin + range->missing + range->received};
    begin = numbers.end;
    for (; index < count_ && At(index).first_number < numbers.end; ++index) {
      SentBurst& burst = At(index);
      const uint64_t burst_end = burst.first_number + burst.packets;
      uint64_t& end_of_flow = acknowledged_end_of_flow_[burst.flow];
      if (burst.first_number >= numbers.begin && burst_end <= numbers.end &&
          burst.pending == burst.all_packets()) [[likely]] {
        newest_sent_at = burst.sent_at;
        end_of_flow = std::max(end_of_flow, burst_end);
        burst.pending = 0;
        Report(burst, burst.whole(), /*arrived=*/true);
        continue;
      }
      const uint64_t mask =
          burst.pending & MaskBelow(burst, numbers.end) & ~MaskBelow(burst, numbers.begin);
      if (mask != 0) {
        newest_sent_at = burst.sent_at;
        end_of_flow = std::max(end_of_flow, burst.first_number + std::bit_width(mask));
        Settle(burst, mask, /*arrived=*/true);
      }
      if (burst_end > numbers.end) break;  // The next range may have more.
    }
  }
  if (!is_newest) return {};
  Sample sample;
  if (newest_sent_at != kNever) {
    sample = {SampleRtt(now - newest_sent_at, microseconds(ack.header.delay_us)), newest_sent_at};
  }
  probe_interval_ = ProbeInterval();
  return sample;
}

Duration LossRecovery::SampleRtt(Duration elapsed, Duration ack_delay) {
  latest_rtt_ = std::max<Duration>(ack_delay < elapsed ? elapsed - ack_delay : elapsed,  //
                                   microseconds(1));
  if (!has_rtt_) {
    has_rtt_ = true;
    smoothed_rtt_ = latest_rtt_;
    rtt_variation_ = latest_rtt_ / 2;
  }
  rtt_variation_ += (std::chrono::abs(smoothed_rtt_ - latest_rtt_) - rtt_variation_) / 4;
  smoothed_rtt_ += (latest_rtt_ - smoothed_rtt_) / 8;
  return latest_rtt_;
}

void LossRecovery::DetectLosses(Instant now) {
  DropSettled();
  const bool reorders = now < reordering_until_;
  const Duration rtt = std::max(smoothed_rtt_, latest_rtt_);
  const Duration patience = reorders ? rtt + rtt / 4 + 4 * rtt_variation_ : rtt + rtt / 8;

  // Only a packet that a later one has passed can be lost, so a peer that is merely descheduled
  // causes no retransmission.
  loss_deadline_ = kNever;
  for (size_t index = 0; index < count_ && At(index).first_number < acknowledged_end_; ++index) {
    SentBurst& burst = At(index);
    const uint64_t passed = MaskBelow(burst, acknowledged_end_);
    const uint64_t end_of_flow = acknowledged_end_of_flow_[burst.flow];
    const uint64_t overtaken = reorders ? 0 : end_of_flow - std::min(end_of_flow, kPacketThreshold);
    const bool passed_on_flow = (burst.pending & passed & ~MaskBelow(burst, end_of_flow)) == 0;
    const Instant overdue_at =
        burst.sent_at + patience + (passed_on_flow ? Duration::zero() : kSkewOfFlows);
    const uint64_t lost = overdue_at <= now ? passed : MaskBelow(burst, overtaken);
    Settle(burst, burst.pending & lost, /*arrived=*/false);
    if ((burst.pending & passed) != 0) {
      loss_deadline_ = overdue_at;
      break;
    }
  }
  DropSettled();
}

inline void LossRecovery::DropSettled() {
  for (; count_ > 0 && bursts_[head_].pending == 0; --count_) head_ = (head_ + 1) & (capacity_ - 1);
}

void LossRecovery::Settle(SentBurst& burst, uint64_t mask, bool arrived) {
  burst.pending &= ~mask;
  while (mask != 0) {
    const size_t first = std::countr_zero(mask);
    const size_t last = first + std::countr_one(mask >> first);
    mask &= ~MaskBelow(burst, burst.first_number + last);
    Report(burst, burst.Part(first, last), arrived);
  }
}

inline void LossRecovery::Report(const SentBurst& burst, const SentPart& part, bool arrived) {
  arrived ? observer_.OnAcknowledged(burst, part) : observer_.OnLost(burst, part);
  in_flight_ -= part.weight;
  if (burst.cargo == Cargo::kBulk) bulk_in_flight_ -= part.weight;
}

Duration LossRecovery::ProbeInterval() const {
  const Duration first = 2 * smoothed_rtt_ + wire::kMaxAckDelay + kTimerSlack;
  const Duration backed_off = first * (1 << std::min(probes_unanswered_, kMaxBackoffShift));
  return std::min(backed_off, kMaxProbeInterval);
}

void LossRecovery::OnProbeTimeout() {
  ++probes_unanswered_;
  probe_interval_ = ProbeInterval();
}

void LossRecovery::Trim() {
  if (count_ != 0 || capacity_ <= kFirstRingSize) return;
  bursts_ = decltype(bursts_)();
  capacity_ = 0;
  head_ = 0;
}

}  // namespace weft
