// A region's file: its bytes from offset 0, then a trailer on a page of its own.
#pragma once

#include <atomic>
#include <cstdint>

#include "dataplane/base/bytes.h"

namespace weft {

// Random, and never 0. A region has one key that reads and one that reads and writes.
using RegionKey = uint64_t;

inline constexpr uint64_t kMaxRegionBytes = uint64_t{1} << 46;

struct RegionTrailer {
  // The region's read-write key while it is valid; whoever deletes the region or changes its keys
  // overwrites it. This is how those who hold a mapping find out, with no gateway on the path.
  // The gateway only ever writes it.
  std::atomic<RegionKey> live_key;
};

constexpr uint64_t RegionTrailerOffset(uint64_t size) { return RoundUp(size, 4 * kKiB); }
// The least that the file holds. On hugetlbfs it is longer, and is mapped whole.
constexpr uint64_t RegionFileSize(uint64_t size) { return RegionTrailerOffset(size) + 4 * kKiB; }

}  // namespace weft
