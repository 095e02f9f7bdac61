// The ordered stream of records: queueing, credit and reassembly. It knows nothing of packets.
#pragma once

#include <cstdint>
#include <optional>

#include "dataplane/transport/range_set.h"
#include "dataplane/transport/stream_buffer.h"
#include "dataplane/transport/wire.h"

namespace weft {

class StreamSender {
 public:
  explicit StreamSender(TransportResources& resources) : buffer_(resources) {}

  int64_t message_room() const {
    return static_cast<int64_t>(kMaxQueuedMessageBytes - sizeof(wire::RecordPrefix)) -
           static_cast<int64_t>(queued_ - acknowledged_);
  }
  // The records of pulls have room of their own, so messages cannot shut them out.
  bool has_control_room() const { return message_room() > -kControlReserve; }
  // The caller has checked for room.
  void Append(wire::RecordKind kind, ConstBytes head, ConstBytes body = {});

  // What to send next, which may be nothing: lost bytes first, then new ones that have credit.
  Range Sendable() const {
    return lost_.empty() ? Range{sent_, std::min(queued_, credit_)} : lost_.front();
  }
  bool is_resending() const { return !lost_.empty(); }
  // All of Sendable() before `end` has gone.
  void MarkSent(uint64_t end);
  const StreamBuffer& buffer() const { return buffer_; }

  // Each range that has been sent is later reported as acknowledged or as lost.
  void OnAcknowledged(Range range);
  void OnLost(Range range) { lost_.Add(range); }
  void OnCredit(uint64_t limit) { credit_ = std::max(credit_, limit); }

  uint64_t queued() const { return queued_; }
  uint64_t acknowledged() const { return acknowledged_; }
  void Trim();

 private:
  static constexpr int64_t kControlReserve = 64 * kKiB;
  static_assert(kMaxQueuedMessageBytes + 2 * kControlReserve <= StreamBuffer::kCapacity);

  uint64_t queued_ = 0;
  uint64_t sent_ = 0;
  uint64_t acknowledged_ = 0;
  uint64_t credit_ = wire::kStreamWindow;
  RangeSet arrived_;  // What the peer has had beyond `acknowledged_`.
  RangeSet lost_;
  StreamBuffer buffer_;
};

class StreamReceiver {
 public:
  explicit StreamReceiver(TransportResources& resources) : buffer_(resources) {}

  // False for bytes beyond the credit, and for those that would leave too many holes.
  bool Accepts(uint64_t offset, size_t size) const;
  // Accepts() must have passed these bytes.
  void Store(uint64_t offset, ConstBytes bytes);

  // Calls `deliver(kind, bytes)` for each record that is complete and next in order. False if that
  // returns false or a record is too long, after which the stream is useless.
  template <typename Deliver>
  [[nodiscard]] bool Drain(Deliver deliver);

  uint64_t delivered() const { return delivered_; }

  // Whether the peer should hear of more credit.
  bool owes_credit() const {
    return credit_lost_ || delivered_ + wire::kStreamWindow - credit_ >= wire::kStreamWindow / 4;
  }
  uint64_t IssueCredit();
  void OnCreditLost() { credit_lost_ = true; }

  void Trim() { stored_.ShrinkToFit(); }

 private:
  static constexpr size_t kMaxHoles = 4096;
  static_assert(wire::kStreamWindow <= StreamBuffer::kCapacity);

  uint64_t delivered_ = 0;
  uint64_t credit_ = wire::kStreamWindow;
  bool credit_lost_ = false;
  RangeSet stored_;  // What has arrived from `delivered_` on.
  StreamBuffer buffer_;
};

template <typename Deliver>
bool StreamReceiver::Drain(Deliver deliver) {
  const uint64_t end = stored_.FirstGap(delivered_);
  std::byte scratch[kMaxMessageSize];
  wire::RecordPrefix prefix = 0;
  while (end - delivered_ >= sizeof prefix) {
    std::memcpy(&prefix, buffer_.Read(delivered_, sizeof prefix, scratch).data(), sizeof prefix);
    const size_t size = prefix & ((1U << wire::kRecordKindShift) - 1);
    if (size > kMaxMessageSize) return false;
    const uint64_t start = delivered_ + sizeof prefix;
    if (size > end - start) break;
    delivered_ = start + size;
    const auto kind = static_cast<wire::RecordKind>(prefix >> wire::kRecordKindShift);
    if (!deliver(kind, buffer_.Read(start, size, scratch))) return false;
  }
  stored_.RemoveBelow(delivered_);
  buffer_.Keep(delivered_, stored_.empty() ? delivered_ : stored_.back().end);
  return true;
}

}  // namespace weft
