#include "dataplane/transport/message_stream.h"

namespace weft {

void StreamSender::Append(wire::RecordKind kind, ConstBytes head, ConstBytes body) {
  const size_t size = head.size() + body.size();
  const auto prefix =
      static_cast<wire::RecordPrefix>(size | static_cast<size_t>(kind) << wire::kRecordKindShift);
  const MutableBytes space = buffer_.Space(queued_);
  if (space.size() >= sizeof prefix + size) [[likely]] {
    std::byte* out = wire::Put(space.data(), prefix);
    CopyBytes(out, head.data(), head.size());
    CopyBytes(out + head.size(), body.data(), body.size());
  } else {
    buffer_.Write(queued_, AsBytes(prefix));
    buffer_.Write(queued_ + sizeof prefix, head);
    buffer_.Write(queued_ + sizeof prefix + head.size(), body);
  }
  queued_ += sizeof prefix + size;
}

void StreamSender::MarkSent(uint64_t end) {
  if (lost_.empty()) {
    sent_ = end;
  } else {
    lost_.RemoveBelow(end);
  }
}

void StreamSender::OnAcknowledged(Range range) {
  arrived_.Add(range);
  acknowledged_ = arrived_.FirstGap(acknowledged_);
  arrived_.RemoveBelow(acknowledged_);
  buffer_.Keep(acknowledged_, queued_);
}

void StreamSender::Trim() {
  arrived_.ShrinkToFit();
  lost_.ShrinkToFit();
}

bool StreamReceiver::Accepts(uint64_t offset, size_t size) const {
  if (!RangeFits(offset, size, credit_)) return false;
  return offset <= delivered_ || stored_.HasRoom({offset, offset + size}, kMaxHoles);
}

void StreamReceiver::Store(uint64_t offset, ConstBytes bytes) {
  const uint64_t end = offset + bytes.size();
  const uint64_t begin = std::max(offset, stored_.FirstGap(delivered_));
  if (begin >= end) return;
  buffer_.Write(begin, bytes.last(end - begin));
  stored_.Add({begin, end});
}

uint64_t StreamReceiver::IssueCredit() {
  credit_lost_ = false;
  credit_ = delivered_ + wire::kStreamWindow;
  return credit_;
}

}  // namespace weft
