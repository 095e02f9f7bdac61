// What is inside a weft::Address.
#pragma once

#include <bit>
#include <cstdint>

#include "dataplane/base/ip_port.h"
#include "weft/types.h"

namespace weft {

// Derived from the fabric's name, so every gateway of a fabric has the same. Never 0.
using FabricId = uint64_t;
// Drawn at random each time an endpoint is opened, so it is also its generation. Never 0.
using EndpointId = uint64_t;

struct EndpointAddress {
  static constexpr uint32_t kMagic = 0x41544657;  // "WFTA"
  static constexpr uint32_t kVersion = 1;

  uint32_t magic = kMagic;
  uint32_t version = kVersion;
  IpPort gateway;  // As advertised.
  FabricId fabric = 0;
  EndpointId endpoint = 0;

  static EndpointAddress From(const Address& address) {
    return std::bit_cast<EndpointAddress>(address);
  }
  Address ToPublic() const { return std::bit_cast<Address>(*this); }
};

}  // namespace weft
