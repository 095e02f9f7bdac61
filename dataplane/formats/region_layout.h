// A region's file: its bytes from offset 0, then a trailer on a page of its own.
#pragma once

#include <atomic>
#include <cstdint>

#include "dataplane/base/bytes.h"

namespace weft {

// A key is random, and never 0. A region has one key that reads and one that reads and writes.
using RegionKey = uint64_t;

inline constexpr uint64_t kMaxRegionBytes = uint64_t{1} << 46;

// A region's generation rises whenever a fill begins, so bytes of one generation belong together.
// The stamp joins it with the region's state, which lets a reader check both with one load.
constexpr uint64_t StampOf(uint64_t generation, bool whole) { return generation * 2 + !whole; }
constexpr uint64_t GenerationOf(uint64_t stamp) { return stamp / 2; }
constexpr bool IsWhole(uint64_t stamp) { return stamp % 2 == 0; }

// This is how those who hold a mapping learn what became of the region, with no gateway on the
// path.
struct RegionTrailer {
  // The region's read-write key while it is valid; whoever deletes the region or changes its keys
  // overwrites it.
  std::atomic<RegionKey> live_key;
  std::atomic<uint64_t> stamp;
};

// An offset into a region may name a generation in its upper bits, and is then refused in any
// other. So an access that takes many steps cannot begin before a fill and end after it.
class RegionOffset {
 public:
  // Reading the 8 bytes here gives the generation of a region that is whole.
  static constexpr uint64_t kOfGeneration = kMaxRegionBytes;

  static constexpr uint64_t In(uint64_t generation, uint64_t offset) {
    return offset | (generation % kTags + 1) << kTagShift;
  }
  static constexpr uint64_t Plain(uint64_t offset) { return offset & ~(kTags << kTagShift); }
  static constexpr bool NamesGeneration(uint64_t offset) { return offset != Plain(offset); }
  static constexpr bool IsIn(uint64_t generation, uint64_t offset) {
    return offset == In(generation, Plain(offset));
  }

 private:
  static constexpr int kTagShift = 47;
  static constexpr uint64_t kTags = 0xffff;
};

constexpr uint64_t RegionTrailerOffset(uint64_t size) { return RoundUp(size, 4 * kKiB); }
// The least that the file holds. On hugetlbfs it is longer, and is mapped whole.
constexpr uint64_t RegionFileSize(uint64_t size) { return RegionTrailerOffset(size) + 4 * kKiB; }

}  // namespace weft
