// Where the bytes of a read or a write lie, on one of its sides.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "dataplane/base/bytes.h"
#include "weft/buffer.h"

namespace weft::simulation {

struct Layout {
  struct Piece {
    uint64_t offset = 0;
    uint64_t size = 0;
  };

  static Layout Whole(uint64_t size) { return {.pieces = {{0, size}}}; }
  // Two that have as many bytes, each within `extent`. Each is a range, a stride or a list.
  static std::pair<Layout, Layout> RandomPair(uint64_t extent);

  // Puts the pattern of `id` in the pieces, in their order.
  void Fill(MutableBytes memory, uint64_t id) const;
  // Wipes the pieces, and returns what they held.
  std::vector<std::byte> Take(MutableBytes memory) const;

  std::vector<Piece> pieces;     // They do not overlap, and some may be empty.
  std::optional<Stride> stride;  // Set if the pieces are to be named so.
};

}  // namespace weft::simulation
