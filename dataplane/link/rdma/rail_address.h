#pragma once

#include <cstddef>
#include <cstdint>

#include "dataplane/base/bytes.h"
#include "dataplane/link/rdma/device.h"

namespace weft {

// A rail is one device as one fabric uses it. A fabric uses no more than this many.
inline constexpr size_t kMaxRails = 32;

// A bit for each of some rails.
using RailMask = uint32_t;
inline constexpr RailMask kAllRails = UINT32_MAX;
constexpr RailMask BitOf(size_t rail) { return RailMask{1} << rail; }
constexpr bool HasRail(RailMask rails, size_t rail) { return (rails >> rail & 1) != 0; }

// A queue pair and what its device can do, as gateways tell each other. Whatever takes a peer's
// checks it.
struct RailAddress {
  Gid gid{};
  uint32_t queue_pair = 0;
  uint32_t qkey = 0;
  uint32_t part_id = 0;
  uint32_t max_datagram_size = 0;
  uint32_t max_read_size = 0;  // 0 if it neither reads nor can be read.
  uint16_t lid = 0;
  DeviceKind kind = DeviceKind::kEfa;
  uint8_t reserved = 0;

  bool operator==(const RailAddress&) const = default;
};
static_assert(sizeof(RailAddress) == 40 && WireStruct<RailAddress>);

// Whether each can read the other's memory. The first EFA part reads only from its like.
constexpr bool CanRead(const RailAddress& a, const RailAddress& b) {
  constexpr uint32_t kFirstEfaPart = 0xefa0;
  return a.kind == DeviceKind::kEfa && b.kind == DeviceKind::kEfa && a.max_read_size != 0 &&
         b.max_read_size != 0 && (a.part_id == kFirstEfaPart) == (b.part_id == kFirstEfaPart);
}

}  // namespace weft
