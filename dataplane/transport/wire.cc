#include "dataplane/transport/wire.h"

namespace weft::wire {

size_t ParseAck(ConstBytes body, Ack& ack) {
  if (!Get(body, ack.header)) return 0;
  if (ack.header.largest >= kPacketNumberLimit) return 0;
  if (ack.header.range_count == 0 || ack.header.range_count > kMaxAckRanges) return 0;
  uint64_t covered = 0;
  for (AckRange& range : std::span(ack.ranges, ack.header.range_count)) {
    if (!Get(body, range) || range.received == 0) return 0;
    covered += range.received + range.missing;
  }
  if (covered > ack.header.largest + 1) return 0;
  return sizeof ack.header + ack.header.range_count * sizeof(AckRange);
}

}  // namespace weft::wire
