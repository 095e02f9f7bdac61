#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "dataplane/library/channel/trimmer.h"
#include "dataplane/ring/ring.h"

namespace weft {

// Has an idle ring shrink to the few pages around its writer's position.
class RingTrim {
 public:
  RingTrim(Trimmer* trimmer, RingMemory ring)
      : ring_(ring), watch_(trimmer, [this] { return Trim(); }) {}

  // Call this before the writer touches anything up to the position `reach`.
  void Cover(uint64_t reach) {
    if (reach <= reach_.load(std::memory_order_relaxed)) return;
    reach_.store(reach + kStepBytes, std::memory_order_relaxed);
    watch_.NoteUse();
  }

 private:
  static constexpr size_t kStepBytes = 4 * kKiB;
  // A ring that has carried no more than this has nothing worth a thread's waking for.
  static constexpr size_t kKeptBytes = 8 * kKiB;

  // The reader may forge its cursor, and so lose its own messages.
  bool Trim() const {
    const uint64_t reach = reach_.load(std::memory_order_relaxed);
    const uint64_t needed = reach - ring_.cursor->position.load(std::memory_order_acquire);
    if (needed >= ring_.capacity) return false;
    const size_t start = ring_.Offset(reach);
    const size_t spare = ring_.capacity - needed;
    const size_t to_end = std::min(spare, ring_.capacity - start);
    DiscardPages({ring_.data + start, to_end});
    DiscardPages({ring_.data, spare - to_end});
    return needed <= kKeptBytes;
  }

  const RingMemory ring_;
  std::atomic<uint64_t> reach_ = kKeptBytes;
  Trimmer::Watch watch_;
};

}  // namespace weft
