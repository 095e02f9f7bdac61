// How one gateway names the bytes that it pulls from another.
#pragma once

#include <array>
#include <cstdint>

namespace weft {

// The transport carries `name` without reading it. gateway_messages.h says what it means.
struct PullSource {
  std::array<uint64_t, 3> name{};
  uint64_t offset = 0;
  uint64_t length = 0;
};

}  // namespace weft
