// The formats of all bytes that cross from one process to another: the attach socket's messages,
// the memory of uplinks, pairs and regions, the records in their rings, and gateways' messages.
// This file has what is inside a weft::Address, and the ids that all the others use.
//
// May use: dataplane/base, dataplane/ring, api/include.
#pragma once

#include <bit>
#include <cstdint>
#include <tuple>

#include "dataplane/base/ip_port.h"
#include "weft/types.h"

namespace weft {

// It is derived from the fabric's name, so every gateway of a fabric has the same. It is never 0.
using FabricId = uint64_t;
// It is drawn at random each time an endpoint is opened, so a stale address never reaches a later
// endpoint of the same name. It is never 0.
using EndpointId = uint64_t;

// Says which of its gateway's shards serves an endpoint, whatever number of them that gateway has.
using ShardNumber = uint8_t;
inline constexpr size_t kShardNumbers = 32;
constexpr ShardNumber ShardOf(EndpointId id) { return id % kShardNumbers; }
constexpr EndpointId OnShard(EndpointId id, ShardNumber number) {
  return id - ShardOf(id) + number;
}

// Names a route: the gateway at its far end, and the shard number at each end.
struct RouteAddress {
  static RouteAddress Between(EndpointId local, const IpPort& gateway, EndpointId remote) {
    return {gateway, ShardOf(remote), ShardOf(local)};
  }

  bool operator==(const RouteAddress&) const = default;
  bool operator<(const RouteAddress& other) const {
    return std::tie(gateway, there, here) < std::tie(other.gateway, other.there, other.here);
  }

  IpPort gateway;
  ShardNumber there = 0;
  ShardNumber here = 0;
};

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
