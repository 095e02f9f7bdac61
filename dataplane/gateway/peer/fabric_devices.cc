#include "dataplane/gateway/peer/fabric_devices.h"

#include <algorithm>
#include <bit>

#include "dataplane/base/check.h"
#include "dataplane/base/job_group.h"
#include "dataplane/link/rdma/background.h"

namespace weft::gateway {
namespace {

// A fabric with more links than this divides the buffers of so many among them.
constexpr uint32_t kMostFullLinks = 8;

RdmaOptions OptionsFor(const FabricConfig& config, size_t device_count, const ShardMap& map) {
  RdmaOptions options{.receive_buffers = config.receive_queue.buffers,
                      .receive_groups = config.receive_queue.groups,
                      .links = 0,
                      .tenant = config.id};
  for (size_t index = 0; index < map.shards(); ++index) {
    options.links += std::popcount(map.RailsOfShard(index, std::min(device_count, kMaxRails)));
  }
  for (uint32_t* buffers : {&options.send_buffers, &options.receive_buffers}) {
    *buffers = uint64_t{*buffers} * kMostFullLinks / std::max(options.links, kMostFullLinks);
  }
  return options;
}

}  // namespace

Result<std::shared_ptr<const FabricDevices>> FabricDevices::Open(const FabricConfig& config,
                                                                 Transport transport,
                                                                 const RdmaDevices& devices,
                                                                 const ShardMap& map) {
  const auto opened = std::make_shared<FabricDevices>();
  WEFT_ASSIGN_OR_RETURN(opened->fabric,
                        RdmaFabric::Open(devices, OptionsFor(config, devices.size(), map)));
  const std::shared_ptr<RdmaFabric>& fabric = opened->fabric;
  opened->shards.resize(map.shards());
  std::vector<RailOutcome> outcomes(map.shards());
  JobGroup jobs;
  for (size_t index = 0; index < map.shards(); ++index) {
    jobs.Post(config.id, JobKind::kSlow, [&, index] {
      OfShard& shard = opened->shards[index];
      const RailMask own = map.RailsOfShard(index, fabric->rail_count());
      outcomes[index] = OnRails(config.id, own, [&](size_t rail) -> Status {
        WEFT_ASSIGN_OR_RETURN(const auto link, fabric->OpenLink(rail, map.IndexOf(rail) == index));
        shard.ports[rail] =
            std::make_shared<Port>(Port{config.id, transport, fabric, rail, link,
                                        TransportResources(link->receive_capacity())});
        return {};
      });
      if (auto reads = ReadRails::Open(fabric, own); reads.ok()) shard.reads = *std::move(reads);
    });
  }
  jobs.AwaitIdle();
  bool any = false;
  for (RailOutcome& outcome : outcomes) {
    any |= outcome.succeeded != 0;
    if (opened->failure.ok()) opened->failure = std::move(outcome.failure);
  }
  if (!any) return opened->failure;
  return std::shared_ptr<const FabricDevices>(opened);
}

}  // namespace weft::gateway
