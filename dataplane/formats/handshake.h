// What two gateways agree on before a connection's first packet.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace weft {

using ConnectionId = uint64_t;

// One number covers the packets, the messages between gateways and the calls of PeeringService.
inline constexpr uint8_t kWireVersion = 2;

// One end's part in the keys of a sealed connection.
struct SealOffer {
  bool wanted = false;               // The connection is sealed if either end wants that.
  std::array<std::byte, 32> seed{};  // Random, and made anew with each connection id.
};

}  // namespace weft
