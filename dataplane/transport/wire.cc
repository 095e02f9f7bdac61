#include "dataplane/transport/wire.h"

namespace weft::wire {
namespace {

bool TakeType(ConstBytes& body, FrameType type) {
  if (body.empty() || static_cast<FrameType>(body.front()) != type) return false;
  body = body.subspan(1);
  return true;
}

bool TakeAck(ConstBytes& body, Ack& ack) {
  if (!Take(body, ack.header)) return false;
  if (ack.header.largest >= kPacketNumberLimit) return false;
  if (ack.header.range_count == 0 || ack.header.range_count > kMaxAckRanges) return false;
  uint64_t covered = 0;
  for (AckRange& range : std::span(ack.ranges, ack.header.range_count)) {
    if (!Take(body, range) || range.received == 0) return false;
    covered += range.received + range.missing;
  }
  return covered <= ack.header.largest + 1;
}

}  // namespace

bool ParseFrames(ConstBytes body, Frames& frames) {
  if (body.empty()) return false;
  frames.has_ack = TakeType(body, FrameType::kAck);
  if (frames.has_ack && !TakeAck(body, frames.ack)) return false;
  if (!frames.has_ack && TakeType(body, FrameType::kReceipt) &&
      !Take(body, frames.receipt.emplace())) {
    return false;
  }
  if (TakeType(body, FrameType::kCredit) && !Take(body, frames.credit.emplace())) return false;
  if (!TakeType(body, FrameType::kStream)) return body.empty();
  if (!Take(body, frames.stream_offset)) return false;
  frames.stream = body;
  return !body.empty();
}

}  // namespace weft::wire
