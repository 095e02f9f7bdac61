// The memory that endpoints of one node share. The gateway never maps it, and pages come into being
// as the endpoints touch them.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "dataplane/base/bytes.h"
#include "dataplane/formats/address.h"
#include "dataplane/formats/region_layout.h"
#include "dataplane/ring/doorbell.h"
#include "dataplane/ring/ring.h"

namespace weft {

// A bounce buffer: slots that a sender fills with pieces of long messages, and a receiver empties.
struct BounceSlots {
  static constexpr size_t kSlotBytes = 64 * kKiB;
  // The most that one receiver holds, which is enough for both sides to copy without a pause.
  static constexpr size_t kMostHeld = 16;
  // A Loan's offset is that of its slot, plus this if the slot is in the shared buffer.
  static constexpr uint64_t kInSharedBuffer = uint64_t{1} << 32;

  std::byte* At(size_t slot) const { return data + slot * kSlotBytes; }

  // For each slot, 0 if it is free. The sender stores another number, and the receiver 0 again.
  std::atomic<uint32_t>* holders = nullptr;
  std::byte* data = nullptr;
  size_t count = 0;
};

// The file of an endpoint's shared bounce buffer, which serves all local peers of its own domain.
struct SharedBounceLayout {
  static constexpr size_t kSlots = 4 * BounceSlots::kMostHeld;
  static constexpr size_t kFileBytes = 4 * kKiB + kSlots * BounceSlots::kSlotBytes;

  static BounceSlots Slots(std::byte* file) {
    return {reinterpret_cast<std::atomic<uint32_t>*>(file), file + 4 * kKiB, kSlots};
  }
};

// All that one of a pair's two endpoints writes, apart from its records.
struct PairSide {
  RingCursor read_cursor;  // In the other side's ring.
  SleepFlag sleep_flag;
  // Of the pair's bounce buffer that this side fills.
  alignas(2 * kCacheLine) std::atomic<uint32_t> slot_holders[BounceSlots::kMostHeld];
  alignas(2 * kCacheLine) std::atomic<uint32_t> closed;  // This side's buffers are not on offer.
  std::atomic<uint32_t> pressure;    // What this side asks of the other's messages.
  std::atomic<uint32_t> sets_hints;  // This side holds the other's WakeHints, and will use it.
  std::atomic<uint32_t> hint_bit;    // Which bit of this side's WakeHints the other is to use.
  std::atomic<uint32_t> hung_up;     // This side has read and written its last.
  // How often this side has taken back a loan from a region. A Loan's key is the region's plus
  // this, so each time voids all the loans before it.
  std::atomic<uint32_t> recalls;
};

// The file that the gateway makes for two endpoints. Each side has a ring and bounce slots. Within
// a domain the ring has most of the room, since the slots are only a reserve for when other peers
// hold all of the shared buffer.
struct PairLayout {
  static constexpr size_t kShortRingBytes = 64 * kKiB;
  static constexpr size_t kSideBytes =
      kShortRingBytes + BounceSlots::kMostHeld * BounceSlots::kSlotBytes;
  static constexpr size_t kFileBytes = 4 * kKiB + 2 * kSideBytes;
  // A word with a bit for each side that has joined, and a third if one has withdrawn.
  static constexpr size_t kMembersOffset = 4 * kKiB - 2 * kCacheLine;

  static constexpr size_t RingBytes(bool same_domain) {
    return same_domain ? 1 * kMiB : kShortRingBytes;
  }
  // In a long ring, a short lap's padding and the lines that its writer claims take a page more.
  static constexpr size_t ShortLapBytes(bool same_domain) {
    return same_domain ? kShortRingBytes - 4 * kKiB : kShortRingBytes;
  }
  static constexpr size_t Slots(bool same_domain) {
    return (kSideBytes - RingBytes(same_domain)) / BounceSlots::kSlotBytes;
  }
  static constexpr size_t SideOffset(size_t side) { return side * 2 * kKiB; }
  // The ring and the bounce buffer that `side` writes.
  static constexpr size_t RingOffset(size_t side) { return 4 * kKiB + side * kSideBytes; }
  static constexpr size_t BounceOffset(size_t side, bool same_domain) {
    return RingOffset(side) + RingBytes(same_domain);
  }
};
static_assert(PairLayout::Slots(true) != 0);
static_assert(PairLayout::SideOffset(1) + sizeof(PairSide) <= PairLayout::kMembersOffset);

// A packet on the doorbell of an endpoint of the sender's domain, with the region's descriptor.
struct SharedRegion {
  EndpointId sender;
  RegionKey key;
  uint64_t size;
};

}  // namespace weft
