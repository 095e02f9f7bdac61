#pragma once

#include <cstddef>
#include <cstdint>

namespace weft {

// Room for consecutive bytes of a pull, in the datagrams that will carry them.
struct PullRoom {
  uint64_t offset = 0;  // From the start of the pull. `offset + size` is within its length.
  size_t size = 0;
  std::byte* first_piece = nullptr;
  size_t piece_size = 0;
  size_t stride = 0;

  // Puts `count` bytes in the room, `at` bytes from its start. This only copies, so a SIGBUS
  // handler may jump out of it.
  void Fill(size_t at, const std::byte* from, size_t count) const;
};

}  // namespace weft
