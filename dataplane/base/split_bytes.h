// Views of bytes that do not lie side by side, so that one copy can put them in place.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "dataplane/base/bytes.h"

namespace weft {

// Bytes that lie in several places, in their order.
using ByteParts = std::span<const ConstBytes>;

inline size_t SizeOf(ByteParts parts) {
  size_t size = 0;
  for (const ConstBytes part : parts) size += part.size();
  return size;
}

// Bytes that still lie in the datagrams that brought them: `front`, and then `rest` more in evenly
// spaced pieces, of which only the last may be short.
struct SplitBytes {
  SplitBytes() = default;
  SplitBytes(ConstBytes whole) : front(whole) {}  // NOLINT(google-explicit-constructor)

  size_t size() const { return front.size() + rest; }
  bool empty() const { return size() == 0; }

  // Makes the next piece the front, in place of whatever is left of that.
  void NextPiece() {
    front = {next_piece, std::min<size_t>(piece_size, rest)};
    rest -= front.size();
    if (rest != 0) next_piece += stride;
  }

  // Removes and returns the first `count` bytes, which must exist.
  SplitBytes TakeFirst(size_t count) {
    SplitBytes first = *this;
    if (count <= front.size()) {
      front = front.subspan(count);
      return first.front.first(count);
    }
    first.rest = count - front.size();
    const size_t passed = (first.rest - 1) / piece_size;
    next_piece += passed * stride;
    rest -= passed * piece_size;
    NextPiece();
    front = front.subspan(first.rest - passed * piece_size);
    return first;
  }

  void CopyTo(std::byte* to) const {
    CopyBytes(to, front.data(), front.size());
    to += front.size();
    for (size_t done = 0, from = 0; done < rest; done += piece_size, from += stride) {
      std::memcpy(to + done, next_piece + from, std::min<size_t>(piece_size, rest - done));
    }
  }

  // All of them side by side, which takes a copy into `scratch` only if they are split.
  ConstBytes Join(std::vector<std::byte>& scratch) const {
    if (rest == 0) return front;
    if (scratch.size() < size()) scratch.resize(size());
    CopyTo(scratch.data());
    return {scratch.data(), size()};
  }

  ConstBytes front;
  const std::byte* next_piece = nullptr;
  size_t rest = 0;
  uint32_t piece_size = 0;
  uint32_t stride = 0;
};

}  // namespace weft
