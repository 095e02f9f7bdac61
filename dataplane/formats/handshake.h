// What two gateways agree on before a connection's first packet.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace weft {

using ConnectionId = uint64_t;

// The versions of the packet format that this build speaks. The handshake picks the highest shared.
inline constexpr uint8_t kOldestWireVersion = 1;
inline constexpr uint8_t kWireVersion = 1;

// One end's part in the keys of a sealed connection.
struct SealOffer {
  bool wanted = false;               // The connection is sealed if either end wants that.
  std::array<std::byte, 32> seed{};  // Random, and made anew with each connection id.
};

}  // namespace weft
