#include "dataplane/transport/pull_room.h"

#include <algorithm>
#include <cstring>

namespace weft {

void PullRoom::Fill(size_t at, const std::byte* from, size_t count) const {
  if (count == 0) return;
  size_t piece = at / piece_size * stride;
  for (size_t within = at % piece_size; count != 0; piece += stride, within = 0) {
    const size_t part = std::min(count, piece_size - within);
    std::memcpy(first_piece + piece + within, from, part);
    from += part;
    count -= part;
  }
}

}  // namespace weft
