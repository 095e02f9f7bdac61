// What one fabric has open on the node's RDMA devices of one transport.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "dataplane/gateway/peer/paths.h"
#include "dataplane/gateway/peer/shard_map.h"
#include "dataplane/link/rdma/read_rails.h"

namespace weft::gateway {

// It does not change once it is open.
struct FabricDevices {
  struct OfShard {
    std::array<std::shared_ptr<Port>, kMaxRails> ports;  // By rail, and null where there is none.
    std::shared_ptr<ReadRails> reads;                    // Null if it cannot read.
  };

  // Opens all devices side by side, and blocks. One that refuses is left out. Fails if all do.
  static Result<std::shared_ptr<const FabricDevices>> Open(const FabricConfig& config,
                                                           Transport transport,
                                                           const RdmaDevices& devices,
                                                           const ShardMap& map);

  std::shared_ptr<RdmaFabric> fabric;
  std::vector<OfShard> shards;
  Status failure;  // Why a port is missing, if one is.
};

}  // namespace weft::gateway
