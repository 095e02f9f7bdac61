// An endpoint's outbox: the records that it has sent through its gateway, until their receivers
// acknowledge them. It lies in the uplink's memory, so that the gateway can send them again while
// the program is busy, and after it has ended.
//
// A channel that has such records holds a slot and a chain of blocks, over which the records run
// without gaps. Only the library writes. Each change takes effect by one store, so the outbox is
// whole wherever the program is killed.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "dataplane/base/bytes.h"
#include "dataplane/base/ip_port.h"
#include "dataplane/formats/address.h"

namespace weft {

// A block's number times its size, plus an offset within it.
using OutboxPosition = uint32_t;

// Precedes each record's bytes.
struct OutboxRecord {
  uint16_t size = 0;
  uint8_t kind = 0;
  uint8_t reserved = 0;
  uint32_t acknowledged = 0;  // It goes into the record's ChannelHeader.
};

// Where a record starts or would start, and its number.
struct OutboxPlace {
  OutboxPosition position = 0;
  uint32_t sequence = 0;
};

// Orders the numbers of records, which wrap around.
constexpr bool SequenceBefore(uint32_t a, uint32_t b) { return static_cast<int32_t>(a - b) < 0; }

// A reader has a true copy of a record if it then finds the slot still naming the same channel, and
// `front` not past that record.
struct alignas(kCacheLine) OutboxSlot {
  std::atomic<EndpointId> peer;  // It is 0 while the slot is free, and is stored last.
  std::atomic<OutboxPlace> front;
  std::atomic<OutboxPlace> back;
  IpPort gateway;
};
static_assert(std::atomic<OutboxPlace>::is_always_lock_free);

// This part of the outbox lies in the uplink's header.
struct alignas(2 * kCacheLine) OutboxState {
  static constexpr uint64_t kCopying = UINT64_MAX;

  std::atomic<uint64_t> appended;    // How many records were ever added.
  std::atomic<uint32_t> slots_used;  // The later slots have never been touched.
  // The gateway writes this. It is 0 while the endpoint is served, then kCopying, and then what
  // `appended` was when the gateway took the records into its own care.
  std::atomic<uint64_t> taken;
};

class OutboxLayout {
 public:
  static constexpr size_t kSlots = 4096;
  static constexpr size_t kBlocks = 8192;
  static constexpr size_t kBlockBytes = 1 * kKiB;
  // The most that one channel holds: the largest window, and what may exceed that.
  static constexpr size_t kMaxChannelBytes = 5 * kMiB + 32 * kKiB;

  static constexpr size_t kSlotsOffset = kBlocks * sizeof(uint16_t);
  static constexpr size_t kBlocksOffset = kSlotsOffset + kSlots * sizeof(OutboxSlot);
  static constexpr size_t kBytes = kBlocksOffset + kBlocks * kBlockBytes;

  OutboxLayout(OutboxState& state, std::byte* base) : state_(&state), base_(base) {}

  OutboxState& state() const { return *state_; }
  OutboxSlot& slot(size_t number) const {
    return reinterpret_cast<OutboxSlot*>(base_ + kSlotsOffset)[number % kSlots];
  }
  // The number of the block that follows in its chain.
  std::atomic<uint16_t>& link(size_t block) const {
    return reinterpret_cast<std::atomic<uint16_t>*>(base_)[block % kBlocks];
  }
  // The bytes from `position` to the end of its block.
  MutableBytes rest_of_block(OutboxPosition position) const {
    return {base_ + kBlocksOffset + position % (kBlocks * kBlockBytes),
            kBlockBytes - position % kBlockBytes};
  }
  // Passes `size` bytes of a chain to `visit`, in as few runs as their blocks allow, and returns
  // the position after them. `link_of` gives a block's successor.
  template <typename LinkOf, typename Visit>
  OutboxPosition Walk(OutboxPosition at, size_t size, LinkOf link_of, Visit visit) const {
    for (at %= kBlocks * kBlockBytes;;) {
      size_t run = kBlockBytes - at % kBlockBytes;
      size_t next = 0;
      for (size_t last = at / kBlockBytes; run <= size; ++last, run += kBlockBytes) {
        if (next = link_of(last) % kBlocks; next != last + 1) break;
      }
      visit(MutableBytes(base_ + kBlocksOffset + at, std::min(run, size)));
      if (run > size) return at + size;
      size -= run;
      at = next * kBlockBytes;
    }
  }

 private:
  OutboxState* state_;
  std::byte* base_;
};

}  // namespace weft
