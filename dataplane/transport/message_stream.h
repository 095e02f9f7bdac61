// The ordered stream of records: queueing, credit and reassembly. It knows nothing of packets.
#pragma once

#include <cstdint>
#include <optional>

#include "dataplane/transport/range_set.h"
#include "dataplane/transport/record_reader.h"
#include "dataplane/transport/stream_buffer.h"
#include "dataplane/transport/tenant.h"
#include "dataplane/transport/wire.h"

namespace weft {

class StreamSender {
 public:
  StreamSender(TransportResources& resources, Tenant& tenant, bool reliable);

  int64_t message_room() const {
    return static_cast<int64_t>(memory_.size() - sizeof(wire::RecordPrefix)) -
           static_cast<int64_t>(queued_ - acknowledged_);
  }
  // The records of pulls have room of their own, so messages cannot shut them out.
  bool has_control_room() const { return message_room() > -kControlReserve; }
  // The caller has checked for room.
  [[gnu::always_inline]] void Append(wire::RecordKind kind, ConstBytes head, ByteParts body = {}) {
    const size_t size = head.size() + SizeOf(body);
    const auto prefix =
        static_cast<wire::RecordPrefix>(size | static_cast<size_t>(kind) << wire::kRecordKindShift);
    const MutableBytes space = buffer_.Space(queued_);
    if (space.size() < sizeof prefix + size) [[unlikely]] {
      return AppendAcrossBlocks(prefix, head, body);
    }
    queued_ += sizeof prefix + size;
    std::byte* out = wire::Put(space.data(), prefix);
    CopyBytes(out, head.data(), head.size());
    out += head.size();
    for (const ConstBytes part : body) {
      CopyBytes(out, part.data(), part.size());
      out += part.size();
    }
  }

  // What to send next, which may be nothing: lost bytes first, then new ones that have credit.
  Range Sendable() const {
    return lost_.empty() ? Range{sent_, std::min(queued_, credit_)} : lost_.front();
  }
  bool is_resending() const { return !lost_.empty(); }
  // All of Sendable() before `end` has gone.
  void MarkSent(uint64_t end) {
    if (is_resending()) return lost_.RemoveBelow(end);
    sent_ = end;
    memory_.Cover(sent_ - acknowledged_ + kMaxQueuedMessageBytes / 2);
  }
  const StreamBuffer& buffer() const { return buffer_; }

  // Each range that has been sent is later reported as acknowledged or as lost.
  void OnAcknowledged(Range range) {
    if (range.begin == acknowledged_ && arrived_.empty()) [[likely]] {
      acknowledged_ = range.end;
    } else {
      AcknowledgeAroundHoles(range);
    }
    buffer_.Keep(acknowledged_, queued_);
  }
  void OnLost(Range range) { lost_.Add(range); }
  void OnCredit(uint64_t limit) { credit_ = std::max(credit_, limit); }

  uint64_t queued() const { return queued_; }
  uint64_t unsent() const { return queued_ - sent_; }
  uint64_t acknowledged() const { return acknowledged_; }
  void Trim();

 private:
  static constexpr int64_t kControlReserve = 64 * kKiB;

  void AppendAcrossBlocks(wire::RecordPrefix prefix, ConstBytes head, ByteParts body);
  void AcknowledgeAroundHoles(Range range);

  uint64_t queued_ = 0;
  uint64_t sent_ = 0;
  uint64_t acknowledged_ = 0;
  uint64_t credit_;
  WindowMemory memory_;
  RangeSet arrived_;  // What the peer has had beyond `acknowledged_`.
  RangeSet lost_;
  StreamBuffer buffer_;
};

class StreamReceiver {
 public:
  StreamReceiver(TransportResources& resources, Tenant& tenant, bool reliable);

  // False for bytes beyond the credit, and for those that would leave too many holes or take
  // more memory than the tenant has.
  bool Accepts(uint64_t offset, size_t size) {
    return RangeFits(offset, size, credit_) &&
           (offset <= delivered_ || CanStore({offset, offset + size}));
  }
  // Takes bytes that Accepts() has passed. Those that are next in order go to a RecordReader, which
  // says what `deliver` and the result mean, and the others wait for their turn.
  template <typename Deliver>
  [[nodiscard]] bool Receive(uint64_t offset, const SplitBytes& bytes, Deliver deliver);

  // Every record that ends here or before has been delivered.
  uint64_t delivered() const { return delivered_; }

  // Whether the peer should hear of more credit.
  bool owes_credit() const { return credit_lost_ || delivered_ + window_ - credit_ >= window_ / 4; }
  uint64_t IssueCredit();
  void OnCreditLost() { credit_lost_ = true; }

  void Trim();

 private:
  static constexpr size_t kMaxHoles = 4096;

  bool CanStore(Range range);
  void Store(uint64_t offset, SplitBytes bytes);
  // Takes stored bytes that are next in order, which last until the next call. Perhaps none.
  ConstBytes TakeStored();

  const uint64_t window_;
  uint64_t delivered_ = 0;
  uint64_t credit_;
  WindowMemory memory_;
  bool credit_lost_ = false;
  RangeSet stored_;  // What has arrived from `delivered_` on.
  StreamBuffer buffer_;
  RecordReader reader_;
};

template <typename Deliver>
bool StreamReceiver::Receive(uint64_t offset, const SplitBytes& bytes, Deliver deliver) {
  SplitBytes next = bytes;
  if (offset == delivered_) [[likely]] {
    delivered_ += bytes.size();
  } else {
    Store(offset, bytes);
    next = TakeStored();
  }
  for (; !next.empty(); next = stored_.empty() ? ConstBytes() : TakeStored()) {
    if (!reader_.Read(next, deliver)) return false;
  }
  return true;
}

}  // namespace weft
