#include "dataplane/transport/wire.h"

namespace weft::wire {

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

}  // namespace weft::wire
