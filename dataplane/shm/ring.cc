#include "dataplane/shm/ring.h"

#include <algorithm>

namespace weft {

RingReader::RingReader(RingMemory memory)
    : memory_(memory),
      position_(memory.cursor->position.load(std::memory_order_acquire) & ~(kCacheLine - 1)) {}

void RingReader::SkipAll() {
  const uint64_t start = position_;
  RingRecord record;
  while (position_ - start < memory_.capacity && Peek(record) == Peeked::kRecord) Pop(record);
}

RingWriter RingWriter::Resume(RingMemory memory) {
  RingReader scout(memory);
  scout.SkipAll();
  RingWriter writer(memory);
  writer.position_ = scout.position();
  writer.limit_ = writer.position_;
  writer.payload_until_ = writer.position_ + memory.capacity;
  return writer;
}

size_t RingWriter::Unread() const {
  const uint64_t unread = position_ - memory_.cursor->position.load(std::memory_order_acquire);
  return std::min<uint64_t>(unread, memory_.capacity);
}

bool RingWriter::MakeRoom(size_t needed) {
  const size_t free = memory_.capacity - Unread();
  const size_t to_end = memory_.capacity - memory_.Offset(position_);
  if (needed - kCacheLine <= to_end) {
    // The spare line may be the ring's first.
    limit_ = position_ + std::min(free, to_end + kCacheLine);
    return needed <= free;
  }
  if (to_end + needed > free) return false;
  Publish(0, 0, to_end);
  limit_ = position_ + (free - to_end);
  return true;
}

}  // namespace weft
