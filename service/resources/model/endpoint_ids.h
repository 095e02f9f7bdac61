// An endpoint's id starts with a mark of the gateway that made it. Two gateways that advertise one
// address can then tell each other's endpoints from dead ones of their own.
#pragma once

#include <cstdint>
#include <numeric>
#include <string_view>

#include "dataplane/base/random.h"
#include "dataplane/formats/address.h"

namespace weft::resources {

inline constexpr int kMarkShift = 48;

// Never 0. A gateway's id is random already, so any sum of it will do.
inline uint64_t MarkOf(std::string_view gateway_id) {
  const auto mix = [](uint64_t sum, char digit) { return (sum * 31 + digit) % UINT16_MAX; };
  return 1 + std::accumulate(gateway_id.begin(), gateway_id.end(), uint64_t{0}, mix);
}

inline EndpointId NewEndpointId(std::string_view gateway_id, ShardNumber shard) {
  return OnShard(MarkOf(gateway_id) << kMarkShift | RandomId() >> (64 - kMarkShift), shard);
}

inline bool WasMadeBy(std::string_view gateway_id, EndpointId id) {
  return id >> kMarkShift == MarkOf(gateway_id);
}

}  // namespace weft::resources
