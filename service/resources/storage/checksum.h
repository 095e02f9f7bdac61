#pragma once

#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
// This makes the calls below use the widest vectors that the processor has, with the same results.
#include <xxh_x86dispatch.h>
#endif

#include <cstdint>
#include <span>

namespace weft::resources {

// The 64-bit XXH3 of bytes that come in pieces.
class RunningChecksum {
 public:
  RunningChecksum() { XXH3_64bits_reset(&state_); }

  void Add(std::span<const std::byte> bytes) {
    XXH3_64bits_update(&state_, bytes.data(), bytes.size());
  }
  uint64_t value() const { return XXH3_64bits_digest(&state_); }

 private:
  XXH3_state_t state_{};
};

}  // namespace weft::resources
