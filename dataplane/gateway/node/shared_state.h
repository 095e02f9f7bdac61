// What a node's shards have in common, and the types in which the service speaks to the node.
//
// May use: dataplane/base, dataplane/formats, dataplane/memory, dataplane/link/rdma,
// dataplane/gateway/peer, dataplane/gateway/fairness, api/include.
#pragma once

#include <memory>
#include <optional>

#include "dataplane/base/job_group.h"
#include "dataplane/gateway/fairness/node_budgets.h"
#include "dataplane/gateway/node/events.h"
#include "dataplane/gateway/node/late_reads.h"
#include "dataplane/gateway/node/pin_table.h"
#include "dataplane/gateway/node/sibling_pulls.h"
#include "dataplane/gateway/peer/shard_map.h"

namespace weft::gateway {

// It must outlive the shards. Any of them may use any member.
struct SharedState {
  explicit SharedState(Events& node_events, const ShardMap& shard_map = ShardMap(),
                       std::optional<uint64_t> memlock_limit = std::nullopt)
      : events(node_events),
        map(shard_map),
        budgets(std::make_shared<NodeBudgets>(map.shards())),
        pins(events, memlock_limit) {}

  // Waits for the jobs that may call a shard, and starts no more.
  void Close() {
    jobs.Close();
    pins.Close();
  }

  Events& events;
  const ShardMap map;
  const std::shared_ptr<NodeBudgets> budgets;
  PinTable pins;
  LateReads late_reads;
  SiblingPulls sibling_pulls;
  JobGroup jobs;
};

}  // namespace weft::gateway
