// The formats of all bytes that cross from one process to another: the attach socket's messages,
// the memory of uplinks, pairs and regions, the records in their rings, and gateways' messages.
// This file has what is inside a weft::Address, and the ids that all the others use.
//
// May use: dataplane/base, dataplane/ring, api/include.
#pragma once

#include <bit>
#include <cstdint>

#include "dataplane/base/ip_port.h"
#include "weft/types.h"

namespace weft {

// It is derived from the fabric's name, so every gateway of a fabric has the same. It is never 0.
using FabricId = uint64_t;
// It is drawn at random each time an endpoint is opened, so a stale address never reaches a later
// endpoint of the same name. It is never 0.
using EndpointId = uint64_t;

struct EndpointAddress {
  static constexpr uint32_t kMagic = 0x41544657;  // "WFTA"
  static constexpr uint32_t kVersion = 1;

  uint32_t magic = kMagic;
  uint32_t version = kVersion;
  IpPort gateway;  // The address that its gateway advertises.
  FabricId fabric = 0;
  EndpointId endpoint = 0;

  static EndpointAddress From(const Address& address) {
    return std::bit_cast<EndpointAddress>(address);
  }
  Address ToPublic() const { return std::bit_cast<Address>(*this); }
};

}  // namespace weft
