// Remembers packets in flight, a burst at a time, and decides which arrived and which were lost.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <vector>

#include "dataplane/base/clock.h"
#include "dataplane/link/link.h"
#include "dataplane/transport/range_set.h"
#include "dataplane/transport/wire.h"

namespace weft {

enum class Cargo : uint8_t { kAckOnly, kStream, kBulk, kPing, kMtuProbe };

// Neighbouring packets of a SentBurst.
struct SentPart {
  size_t first = 0;  // Counted from the start of the burst.
  size_t packets = 0;
  Range payload;
  uint64_t weight = 0;
  size_t first_size = 0;  // The size of the first datagram.
};

// Packets with consecutive numbers that carry consecutive bytes.
struct SentBurst {
  // Tiny packets are not free.
  static constexpr uint64_t kWeightOfPacket = 64;

  bool has_data() const { return cargo == Cargo::kStream || cargo == Cargo::kBulk; }
  // The bytes in packets `first` up to `last`, counted from the start of the burst.
  Range Payload(size_t first, size_t last) const { return {OffsetOf(first), OffsetOf(last)}; }
  uint64_t OffsetOf(size_t packet) const {
    if (packet == 0) return offset;
    return offset + std::min<uint64_t>(payload_size, first_payload + (packet - 1) * later_payload);
  }
  // What its packets count for against the congestion window.
  uint64_t weight() const { return payload_size + packets * kWeightOfPacket; }
  uint64_t all_packets() const { return ~uint64_t{0} >> (kMaxBurstDatagrams - packets); }
  SentPart whole() const {
    return {0, packets, {offset, offset + payload_size}, weight(), datagram_size};
  }
  // The packets from `first` up to `last`.
  SentPart Part(size_t first, size_t last) const {
    const Range payload = Payload(first, last);
    const size_t first_size = first + 1 < packets ? datagram_size : size - first * datagram_size;
    return {first, last - first, payload, payload.size() + (last - first) * kWeightOfPacket,
            first_size};
  }

  uint64_t first_number = 0;
  uint64_t pending = 0;  // A bit for each packet whose fate is unknown.
  Instant sent_at;
  uint64_t slice = 0;
  uint64_t offset = 0;  // In the stream, or in the slice's pull.
  uint16_t payload_size = 0;
  uint16_t first_payload = 0;
  uint16_t later_payload = 0;
  uint16_t size = 0;  // This counts the headers too.
  uint16_t datagram_size = 0;
  uint8_t packets = 1;
  Cargo cargo = Cargo::kAckOnly;
  bool has_credit = false;  // Its first packet carries credit.
  bool is_resend = false;
  uint8_t flow = 0;
};
static_assert(kMaxBurstDatagrams == 8 * sizeof SentBurst::pending);

class LossRecovery {
 public:
  // It hears of each packet once.
  class Observer {
   public:
    virtual void OnAcknowledged(const SentBurst& burst, const SentPart& part) = 0;
    virtual void OnLost(const SentBurst& burst, const SentPart& part) = 0;

   protected:
    ~Observer() = default;
  };

  struct Sample {
    Duration round_trip{};  // Zero if the acknowledgement timed nothing.
    Instant sent_at;
  };

  // The record grows to this only as it is needed. It holds a lone packet from every pass of a
  // poller, over a round trip of 50 ms.
  static constexpr size_t kMaxBursts = 16384;

  explicit LossRecovery(Observer& observer) : observer_(observer) {}

  size_t room() const { return kMaxBursts - count_; }
  // A burst that finds no room is not remembered, which is harmless only for a ping.
  void OnSent(const SentBurst& burst, uint8_t flow = 0) {
    last_sent_at_ = burst.sent_at;
    if (count_ == capacity_) [[unlikely]] {
      if (room() == 0) return;
      Grow();
    }
    SentBurst& kept = At(count_++) = burst;
    kept.flow = flow;
    kept.pending = burst.all_packets();
    in_flight_ += burst.weight();
    if (burst.cargo == Cargo::kBulk) bulk_in_flight_ += burst.weight();
  }

  // `ack` is well formed and names only packets that were sent. DetectLosses() should follow.
  Sample OnAck(Instant now, const wire::Ack& ack);
  void DetectLosses(Instant now);

  Instant loss_deadline() const { return loss_deadline_; }
  // When silence calls for a ping, whose acknowledgement will show what was lost.
  Instant probe_deadline() const { return count_ == 0 ? kNever : last_sent_at_ + probe_interval_; }
  void OnProbeTimeout();

  uint64_t OldestPending(uint64_t next_number) const {
    return count_ == 0 ? next_number : bursts_[head_].first_number;
  }
  // When the oldest packet whose fate is unknown was sent, or else kNever.
  Instant waiting_since() const { return count_ == 0 ? kNever : bursts_[head_].sent_at; }
  // One past the largest number acknowledged.
  uint64_t acknowledged_end() const { return acknowledged_end_; }
  uint64_t in_flight() const { return in_flight_; }
  uint64_t bulk_in_flight() const { return bulk_in_flight_; }
  Duration smoothed_rtt() const { return smoothed_rtt_; }

  void Trim();

 private:
  SentBurst& At(size_t index) { return bursts_[(head_ + index) & (capacity_ - 1)]; }
  void Grow();
  Duration ProbeInterval() const;
  // Settles the packets whose bits are in `mask`.
  void Settle(SentBurst& burst, uint64_t mask, bool arrived);
  void Report(const SentBurst& burst, const SentPart& part, bool arrived);
  void DropSettled();
  Duration SampleRtt(Duration elapsed, Duration ack_delay);

  Observer& observer_;
  std::vector<SentBurst> bursts_;  // A ring, whose size is a power of two.
  size_t capacity_ = 0;            // That size.
  size_t head_ = 0;
  size_t count_ = 0;
  uint64_t in_flight_ = 0;
  uint64_t bulk_in_flight_ = 0;
  uint64_t acknowledged_end_ = 0;
  std::array<uint64_t, kMaxFlows> acknowledged_end_of_flow_{};

  bool has_rtt_ = false;
  Duration latest_rtt_ = std::chrono::milliseconds(1);
  Duration smoothed_rtt_ = latest_rtt_;
  Duration rtt_variation_ = latest_rtt_ / 2;

  Instant last_sent_at_;
  Instant loss_deadline_ = kNever;
  Instant reordering_until_;
  unsigned probes_unanswered_ = 0;
  Duration probe_interval_ = ProbeInterval();
};

}  // namespace weft
