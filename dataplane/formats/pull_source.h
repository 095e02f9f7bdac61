// How one gateway names the bytes that it pulls from another.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace weft {

// The transport reads only `length`, and carries the rest. gateway_messages.h says what `name`
// means.
struct PullSource {
  // How many bytes from `offset` on the key must open.
  uint64_t checked_bytes() const { return is_listed != 0 ? extent : std::max(extent, length); }

  std::array<uint64_t, 3> name{};
  uint64_t offset = 0;
  uint64_t length = 0;
  // How far the operation reaches from `offset`, if it is a list or this pull is only a part of it.
  uint64_t extent = 0;
  uint8_t is_listed = 0;  // The bytes are those of the list that came under the pull's request.
  uint8_t continues = 0;  // An earlier pull was of the same operation.
  uint8_t reserved[6] = {};
};

}  // namespace weft
