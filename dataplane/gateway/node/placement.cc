#include "dataplane/gateway/node/placement.h"

#include <algorithm>
#include <numeric>
#include <tuple>

namespace weft::gateway {
namespace {

// By RDMA read, one poller has room for several devices.
constexpr size_t kMostDefaultShards = 8;

}  // namespace

size_t DefaultShards(size_t devices, size_t cpus) {
  return std::max<size_t>(std::min({devices, kMostDefaultShards, cpus / 2}), 1);
}

size_t Placement::OnShardOf(const Counts& counts, ShardNumber number) const {
  const size_t index = map_.IndexOf(number);
  return std::accumulate(counts.begin() + map_.FirstOf(index),
                         counts.begin() + map_.FirstOf(index + 1), size_t{0});
}

ShardNumber Placement::Choose(FabricId fabric, std::optional<unsigned> numa_node, Spread spread) {
  if (spread == Spread::kFirstShard) return 0;
  const std::lock_guard lock(mutex_);
  const auto known = of_fabrics_.find(fabric);
  const Counts own = known != of_fabrics_.end() ? known->second : Counts();
  const auto cost = [&](ShardNumber number) {
    const bool is_far = numa_node && NumaNodeOf(number) != static_cast<int>(*numa_node);
    return std::tuple(is_far, own[number], OnShardOf(own, number), OnShardOf(of_node_, number),
                      of_node_[number]);
  };
  ShardNumber best = 0;
  for (size_t number = 1; number < map_.numbers(); ++number) {
    // One number of each shard is enough without devices, and saves routes.
    const bool is_open = spread == Spread::kDevices || number == map_.FirstOf(map_.IndexOf(number));
    if (is_open && cost(number) < cost(best)) best = number;
  }
  return best;
}

void Placement::Add(FabricId fabric, EndpointId id) {
  const std::lock_guard lock(mutex_);
  if (!endpoints_.emplace(id, fabric).second) return;
  ++of_fabrics_[fabric][ShardOf(id) % map_.numbers()];
  ++of_node_[ShardOf(id) % map_.numbers()];
}

void Placement::Remove(EndpointId id) {
  const std::lock_guard lock(mutex_);
  const auto entry = endpoints_.extract(id);
  if (entry.empty()) return;
  Counts& of_fabric = of_fabrics_[entry.mapped()];
  --of_fabric[ShardOf(id) % map_.numbers()];
  --of_node_[ShardOf(id) % map_.numbers()];
  if (std::ranges::max(of_fabric) == 0) of_fabrics_.erase(entry.mapped());
}

}  // namespace weft::gateway
