// How the lists of a copy travel, from a library to its gateway and from there to the peer. They go
// ahead of the command or the message that uses them, in as many records as they need.
#pragma once

#include <cstdint>

#include "weft/buffer.h"

namespace weft {

// The most strides that one side of a copy may have. A cut at either end may add one to a call's.
inline constexpr size_t kMaxListStrides = kMaxPieces + 2;
inline constexpr size_t kMaxStridesPerRecord = 256;

// Strides follow it, which are the source's and then the destination's. Their starts count from the
// offset that the copy names for that side, and their steps are signed. A side that has no strides
// is one range.
struct ListHeader {
  uint32_t source_strides = 0;  // These two count the strides of all the records together.
  uint32_t destination_strides = 0;
  uint32_t first = 0;  // How many strides the earlier records had. A 0 begins new lists.
  uint32_t reserved = 0;
};

inline constexpr size_t kMaxListRecordBytes =
    sizeof(ListHeader) + kMaxStridesPerRecord * sizeof(Stride);

}  // namespace weft
