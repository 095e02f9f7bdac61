// When the reader of an uplink's ring must wake its writer, who may be waiting for room.
#pragma once

#include <cstdint>

namespace weft {

// A writer waits only while much more than this is unread, so its reader is sure to pass a multiple
// of it. To wake the writer after every record would double the wake-ups of a lone message.
inline constexpr uint64_t kUplinkBytesBetweenWakeups = 16 << 10;

// The reader has released the ring's bytes between these two positions.
constexpr bool MayUnblockWriter(uint64_t from, uint64_t to) {
  return (from ^ to) >= kUplinkBytesBetweenWakeups;
}

}  // namespace weft
