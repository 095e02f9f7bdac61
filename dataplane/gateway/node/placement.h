// Decides how many shards a node has, and which shard number a new endpoint gets.
#pragma once

#include <array>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "dataplane/gateway/peer/shard_map.h"

namespace weft::gateway {

// One for each device, within bounds that leave most CPUs to programs.
size_t DefaultShards(size_t devices, size_t cpus);

// Any thread may call it.
class Placement {
 public:
  // `numa_nodes` has the node of each device, or -1 where that is not known.
  Placement(const ShardMap& map, std::vector<int> numa_nodes)
      : map_(map), numa_nodes_(std::move(numa_nodes)) {}

  int NumaNodeOf(ShardNumber number) const {
    return numa_nodes_.empty() ? -1 : numa_nodes_[number % numa_nodes_.size()];
  }

  // Where a fabric's endpoints may go.
  enum class Spread : uint8_t { kFirstShard, kShards, kDevices };

  // Spreads a fabric's endpoints evenly, among the numbers on `numa_node` if there are any.
  ShardNumber Choose(FabricId fabric, std::optional<unsigned> numa_node, Spread spread);
  // Either may be repeated.
  void Add(FabricId fabric, EndpointId id);
  void Remove(EndpointId id);

 private:
  using Counts = std::array<size_t, kShardNumbers>;

  size_t OnShardOf(const Counts& counts, ShardNumber number) const;

  const ShardMap map_;
  const std::vector<int> numa_nodes_;
  std::mutex mutex_;
  std::map<EndpointId, FabricId> endpoints_;
  std::map<FabricId, Counts> of_fabrics_;
  Counts of_node_{};
};

}  // namespace weft::gateway
