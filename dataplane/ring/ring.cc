#include "dataplane/ring/ring.h"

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
  // The reader may have forged its cursor, and the checks for room fail where a position overflows.
  writer.position_ = scout.position() & (UINT64_MAX >> 1);
  writer.limit_ = writer.position_;
  writer.lap_end_ = RoundUp(writer.position_, memory.capacity);
  writer.payload_until_ = writer.position_ + memory.capacity;
  return writer;
}

size_t RingWriter::Unread() const {
  const uint64_t unread = position_ - memory_.cursor->position.load(std::memory_order_acquire);
  return std::min<uint64_t>(unread, memory_.capacity);
}

bool RingWriter::WriteAny(uint8_t kind, ConstBytes head, ConstBytes tail, bool taking_turns) {
  std::byte* room = Reserve(head.size() + tail.size());
  if (room == nullptr) return false;
  // The reader is polling the first line, so that is written last, and taken from it only once.
  const size_t beside = std::min(tail.size(), kLineBytes - std::min(kLineBytes, head.size()));
  copy_(room + head.size() + beside, tail.data() + beside, tail.size() - beside,
        /*claimed=*/taking_turns);
  CopyBytes(room + head.size(), tail.data(), beside);
  CopyBytes(room, head.data(), head.size());
  const bool at_claim = position_ % kClaimBytes == 0;
  Commit(kind, head.size() + tail.size());
  // The next run was claimed before, but a reader that has caught up prefetches some of it back.
  if (at_claim && beside == tail.size()) Claim(position_, 2 * kClaimBytes - kCacheLine);
  // For a next record of this size and the header after it, while this one is on its way.
  if (taking_turns && copy_.GainsFromClaiming(tail.size() - beside)) {
    Claim(position_ + kCacheLine, RingMemory::Footprint(head.size() + tail.size()));
  }
  return true;
}

// A store to a line that the reader has cached waits for that core, and holds up all stores behind
// it. Stores in a row wait together, so we take a run of lines at once, well before they are
// needed. A prefetch would not do: AMD's processors ignore one for a line that they hold shared.
void RingWriter::Claim(uint64_t begin, size_t size) {
  if (begin + size > free_until_) free_until_ = position_ + memory_.capacity - Unread();
  const RingMemory memory = memory_;
  const uint64_t end = std::min(begin + size, free_until_ & ~(kCacheLine - 1));
  for (uint64_t line = begin; line < end; line += kCacheLine) {
    memory.Header(line).store(0, std::memory_order_relaxed);
  }
}

void RingWriter::Publish(uint8_t kind, size_t size, size_t footprint) {
  const uint64_t next = position_ + footprint;
  // Old payload could pass for a header. Old headers cannot, so a ring of one-line records spares
  // the second cache line.
  if (next < payload_until_) memory_.Header(next).store(0, std::memory_order_relaxed);
  if (footprint > kCacheLine) payload_until_ = next + memory_.capacity;
  memory_.Publish(std::exchange(position_, next), kind, size);
  const bool plain = next >= payload_until_ && limit_ >= next + 2 * kCacheLine;
  lines_until_ = plain ? std::min(RoundUp(next, kClaimBytes), limit_ - 2 * kCacheLine + 1) : 0;
}

bool RingWriter::MakeRoom(size_t needed) {
  size_t free = memory_.capacity - std::min(memory_.capacity, Unread() + lap_.gap());
  if (position_ + needed - kCacheLine > lap_end_) {
    if (const size_t padding = memory_.Offset(-position_); padding != 0) {
      if (padding + needed > free) return false;
      // What lies beyond a short lap is not read until BeginLap has dealt with it.
      const bool skips_own_lines = position_ != lap_end_;
      const uint64_t payload_until = payload_until_;
      Publish(0, 0, padding);
      if (!skips_own_lines) payload_until_ = payload_until;
      free -= padding;
    }
    BeginLap();
  }
  // The spare line may be the ring's first.
  limit_ = std::min(position_ + free, lap_end_ + kCacheLine);
  return needed <= free;
}

void RingWriter::BeginLap() {
  if (lap_.OnLap()) payload_until_ = position_ + memory_.capacity;
  lap_end_ = position_ + lap_.bytes();
}

}  // namespace weft
