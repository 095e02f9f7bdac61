// What two gateways agree on before a connection's first packet.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace weft {

// Its lowest byte is the shard number of the end that it leads to, and the next is the other end's.
using ConnectionId = uint64_t;
constexpr ConnectionId WithShards(uint64_t random, uint8_t own, uint8_t other) {
  return (random | uint64_t{1} << 63) >> 16 << 16 | other << 8 | own;
}
constexpr uint8_t OwnShardOf(ConnectionId id) { return id & 0xff; }
constexpr uint8_t OtherShardOf(ConnectionId id) { return id >> 8 & 0xff; }

// One number covers the packets, the messages between gateways and the calls of PeeringService.
inline constexpr uint8_t kWireVersion = 2;

// One end's part in the keys of a sealed connection.
struct SealOffer {
  bool wanted = false;               // The connection is sealed if either end wants that.
  std::array<std::byte, 32> seed{};  // Random, and made anew with each connection id.
};

}  // namespace weft
