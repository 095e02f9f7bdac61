// How a local peer tells an endpoint that a ring which it has stopped polling needs a look.
#pragma once

#include <atomic>
#include <cstdint>

#include "dataplane/base/bytes.h"

namespace weft {

// The only content of a file that an endpoint shares with all of its local peers. It is a hint: any
// of them can set or clear any bit, and the ring on the pair's socket is what cannot be lost.
class WakeHints {
 public:
  static constexpr size_t kFileBytes = 4 * kKiB;
  // With more peers than this, several share a bit.
  static constexpr uint32_t kBits = 64;

  void Set(uint32_t bit) { bits_.fetch_or(uint64_t{1} << bit % kBits); }
  bool any() const { return bits_.load(std::memory_order_relaxed) != 0; }
  uint64_t Take() { return bits_.exchange(0); }

 private:
  std::atomic<uint64_t> bits_{0};
};

}  // namespace weft
