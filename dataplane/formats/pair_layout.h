// The memory that two endpoints of one node share. The gateway makes the file and never maps it;
// pages come into being as the two touch them.
#pragma once

#include <atomic>
#include <cstdint>

#include "dataplane/base/bytes.h"
#include "dataplane/ring/doorbell.h"
#include "dataplane/ring/ring.h"

namespace weft {

// All that one of the two writes, apart from its records.
struct PairSide {
  RingCursor read_cursor;  // In the other side's ring.
  SleepFlag sleep_flag;
  alignas(2 * kCacheLine) std::atomic<uint32_t> slots_freed;  // In the other side's bounce buffer.
  alignas(2 * kCacheLine) std::atomic<uint32_t> joined;       // This side holds its descriptors.
  std::atomic<uint32_t> closed;      // This side's buffers are no longer on offer.
  std::atomic<uint32_t> pressure;    // What this side asks of the other's messages.
  std::atomic<uint32_t> sets_hints;  // This side holds the other's WakeHints, and will use it.
  std::atomic<uint32_t> hint_bit;    // Which bit of this side's WakeHints the other is to use.
};

struct PairLayout {
  static constexpr size_t kRingBytes = 64 * kKiB;
  static constexpr size_t kSlotBytes = 64 * kKiB;
  static constexpr size_t kSlots = 16;

  static constexpr size_t SideOffset(size_t side) { return side * 2 * kKiB; }
  // The ring and the bounce buffer that `side` writes.
  static constexpr size_t RingOffset(size_t side) { return 4 * kKiB + side * kRingBytes; }
  static constexpr size_t BounceOffset(size_t side) {
    return 4 * kKiB + 2 * kRingBytes + side * kSlots * kSlotBytes;
  }
  static constexpr size_t kFileBytes = 4 * kKiB + 2 * kRingBytes + 2 * kSlots * kSlotBytes;
};

}  // namespace weft
