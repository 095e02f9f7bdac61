// Rings, which carry records between two processes, and doorbells, by which one wakes the other.
//
// May use: api/include, dataplane/base.
//
// A ring holds variable-length records in shared memory, and has one writer and one reader.
//
// A record starts on a cache line, with an 8-byte header that is stored last:
//
//   bits 63..32  stamp: the record's line number since the ring began, with the top bit set
//   bits 31..8   payload size
//   bits  7..0   kind; 0 pads to the end of the ring
//
// So one cache miss brings both the news and up to 56 bytes. The reader never writes a record's
// line. Neither side trusts the other: each keeps its own position, and the worst that a scribbler
// achieves is a full ring or a corrupt one.
#pragma once

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <new>
#include <utility>

#include "dataplane/base/bytes.h"
#include "dataplane/ring/handover_copy.h"
#include "dataplane/ring/lap_length.h"

namespace weft {

// How far the reader has come. It fills two lines, which processors prefetch as a pair.
struct alignas(2 * kCacheLine) RingCursor {
  std::atomic<uint64_t> position{0};
};

struct RingMemory {
  std::byte* data = nullptr;
  size_t capacity = 0;  // A power of two.
  RingCursor* cursor = nullptr;

  static constexpr size_t kHeaderBytes = 8;
  // The longest payload that shares one cache line with its header.
  static constexpr size_t kLineBytes = kCacheLine - kHeaderBytes;

  // The room that a payload takes in the ring.
  static constexpr size_t Footprint(size_t size) {
    return RoundUp(kHeaderBytes + size, kCacheLine);
  }
  static constexpr uint32_t Stamp(uint64_t position) {
    return static_cast<uint32_t>(position / kCacheLine) | 0x80000000U;
  }

  size_t Offset(uint64_t position) const { return position & (capacity - 1); }
  std::atomic<uint64_t>& Header(uint64_t position) const {
    return *reinterpret_cast<std::atomic<uint64_t>*>(data + Offset(position));
  }
  static void Publish(std::byte* header, uint64_t position, uint8_t kind, size_t size) {
    reinterpret_cast<std::atomic<uint64_t>*>(header)->store(
        uint64_t{Stamp(position)} << 32 | size << 8 | kind, std::memory_order_release);
  }
  void Publish(uint64_t position, uint8_t kind, size_t size) const {
    Publish(data + Offset(position), position, kind, size);
  }
};

struct RingRecord {
  uint8_t kind = 0;
  ConstBytes payload;  // The writer can still change it, so copy before you check.
};

class RingReader {
 public:
  enum class Peeked : uint8_t { kEmpty, kRecord, kCorrupt };

  RingReader() = default;
  // Starts where the last reader released the ring.
  explicit RingReader(RingMemory memory);

  bool HasRecord() const {
    return memory_.Header(position_).load(std::memory_order_acquire) >> 32 ==
           RingMemory::Stamp(position_);
  }

  // A hint that a record starts this many lines ahead.
  bool HasRecordAt(size_t lines) const {
    const uint64_t position = position_ + lines * kCacheLine;
    return memory_.Header(position).load(std::memory_order_relaxed) >> 32 ==
           RingMemory::Stamp(position);
  }
  uint8_t NextKind() const { return memory_.Header(position_).load(std::memory_order_relaxed); }

  // Shows the next record, which stays valid until Release.
  Peeked Peek(RingRecord& record) {
    for (;;) {
      const uint64_t header = memory_.Header(position_).load(std::memory_order_acquire);
      if (header >> 32 != RingMemory::Stamp(position_)) return Peeked::kEmpty;
      const size_t offset = memory_.Offset(position_);
      const size_t size = static_cast<uint32_t>(header) >> 8;
      record.kind = static_cast<uint8_t>(header);
      if (record.kind == 0) [[unlikely]] {
        if (offset == 0) return Peeked::kCorrupt;
        position_ += memory_.capacity - offset;
        continue;
      }
      if (RingMemory::Footprint(size) > memory_.capacity - offset) return Peeked::kCorrupt;
      record.payload = {memory_.data + offset + RingMemory::kHeaderBytes, size};
      return Peeked::kRecord;
    }
  }

  // Shows the next record only if it is of this kind and fits one line.
  bool PeekLine(uint8_t kind, ConstBytes& payload) const {
    const std::atomic<uint64_t>& header = memory_.Header(position_);
    // Another stamp or kind makes this huge.
    const uint64_t size = std::rotr(header.load(std::memory_order_acquire) ^
                                        (uint64_t{RingMemory::Stamp(position_)} << 32 | kind),
                                    8);
    if (size > RingMemory::kLineBytes) return false;
    payload = {reinterpret_cast<const std::byte*>(&header + 1), size};
    return true;
  }
  void PopLine() { position_ += kCacheLine; }

  // Steps past the record that Peek showed.
  void Pop(const RingRecord& record) { position_ += RingMemory::Footprint(record.payload.size()); }

  // Gives the room of all popped records back to the writer. Once for each batch is enough.
  void Release() { memory_.cursor->position.store(position_, std::memory_order_release); }

  // Pops all that has been written, one lap at most.
  void SkipAll();

  uint64_t position() const { return position_; }

 private:
  RingMemory memory_;
  uint64_t position_ = 0;
};

class RingWriter {
 public:
  static constexpr size_t kLineBytes = RingMemory::kLineBytes;

  RingWriter() = default;
  // The ring must never have been written. Unless the writer streams, it uses only the first
  // `short_lap` bytes.
  RingWriter(RingMemory memory, size_t short_lap)
      : memory_(memory), lap_(short_lap, memory.capacity) {}
  explicit RingWriter(RingMemory memory) : RingWriter(memory, memory.capacity) {}
  // Carries on after the last record of a writer that may have died at any point.
  static RingWriter Resume(RingMemory memory);

  // Room for a payload of `size` bytes, less than half a lap. Null if the ring is full.
  std::byte* Reserve(size_t size) {
    // It takes one line more than the record, as Commit may clear the header after it.
    const size_t needed = RingMemory::Footprint(size) + kCacheLine;
    if (position_ + needed > limit_) [[unlikely]] {
      if (!MakeRoom(needed)) return nullptr;
    }
    return memory_.data + memory_.Offset(position_) + RingMemory::kHeaderBytes;
  }

  // Publishes the reserved record. `kind` is not 0, and `size` is at most what was reserved.
  void Commit(uint8_t kind, size_t size) { Publish(kind, size, RingMemory::Footprint(size)); }

  // Returns room for a payload of up to kLineBytes, if the ring has that at hand. Null does not
  // mean that the ring is full.
  std::byte* ReserveLine() const {
    if (position_ >= lines_until_) return nullptr;
    return memory_.data + memory_.Offset(position_) + RingMemory::kHeaderBytes;
  }
  void CommitLine(std::byte* room, uint8_t kind, size_t size) {
    RingMemory::Publish(room - RingMemory::kHeaderBytes,
                        std::exchange(position_, position_ + kCacheLine), kind, size);
  }

  // Starts to take the next record's line from the reader, for a record that is about to come.
  void ClaimNext() const {
    if (position_ < limit_) memory_.Header(position_).store(0, std::memory_order_relaxed);
  }

  // Copies a struct and the bytes after it into one record. False if the ring is full.
  template <typename Kind, WireStruct T>
  [[nodiscard, gnu::always_inline]] bool Write(Kind kind, const T& head, ConstBytes tail = {}) {
    return WriteMade(
        kind, [&] { return head; }, tail);
  }

  // Writes a record whose struct is made in place. A copy of one that was just put together would
  // wait for the stores of its fields.
  template <typename Kind, typename MakeHead, WireStruct T = std::invoke_result_t<MakeHead>>
  [[nodiscard, gnu::always_inline]] bool WriteMade(Kind kind, MakeHead make_head, ConstBytes tail) {
    static_assert(alignof(T) <= RingMemory::kHeaderBytes);
    const size_t size = sizeof(T) + tail.size();
    std::byte* room = size <= kLineBytes ? ReserveLine() : nullptr;
    if (room == nullptr) [[unlikely]] {
      return WriteAny(static_cast<uint8_t>(kind), AsBytes(make_head()), tail);
    }
    new (room) T(make_head());
    CopyFewBytes(room + sizeof(T), tail.data(), tail.size());
    CommitLine(room, static_cast<uint8_t>(kind), size);
    return true;
  }

  // Writes a record with a head of any size. A writer that is `taking_turns` with its reader spends
  // the wait for an answer on the lines of its next record. One that streams has no such time.
  [[nodiscard]] bool WriteAny(uint8_t kind, ConstBytes head, ConstBytes tail,
                              bool taking_turns = false);

  // No byte from this position on is needed by a record of `size` bytes that is reserved next, or
  // by the records that ReserveLine allows after it.
  uint64_t Reach(size_t size) const {
    const size_t footprint = RingMemory::Footprint(size);
    const size_t padding = position_ + footprint > lap_end_ ? memory_.Offset(-position_) : 0;
    return position_ + padding + footprint + kClaimBytes + kCacheLine;
  }

  // Bytes that the reader has not released. Reads the reader's cache line.
  size_t Unread() const;

 private:
  static constexpr size_t kClaimBytes = 32 * kCacheLine;

  void Claim(uint64_t begin, size_t size);

  void Publish(uint8_t kind, size_t size, size_t footprint);
  bool MakeRoom(size_t needed);
  void BeginLap();

  RingMemory memory_;
  uint64_t position_ = 0;
  uint64_t limit_ = 0;          // Room known to be free and in one piece ends here.
  uint64_t free_until_ = 0;     // Room known to be free, in one piece or two, ends here.
  uint64_t payload_until_ = 0;  // Lines before this position may begin with old payload.
  // Until here a line fits, needs no clearing after it, and is not the place for a Claim.
  uint64_t lines_until_ = 0;
  uint64_t lap_end_ = 0;
  HandoverCopy copy_;
  LapLength lap_;
};

}  // namespace weft
