// What a node's shards have in common, and the types in which the service speaks to the node.
//
// May use: dataplane/base, dataplane/formats, dataplane/memory, dataplane/link/rdma,
// dataplane/gateway/peer, dataplane/gateway/fairness, api/include.
#pragma once

#include "dataplane/base/job_group.h"
#include "dataplane/gateway/fairness/share_table.h"
#include "dataplane/gateway/node/call_queue.h"
#include "dataplane/gateway/node/events.h"
#include "dataplane/gateway/node/pins.h"
#include "dataplane/gateway/node/region_table.h"

namespace weft::gateway {

// It must outlive the shard, which hands each of its parts only the members that the part needs.
// There is one shard, so nothing here is locked, and only that shard's poller may use the tables.
struct SharedState {
  SharedState(CallQueue& calls, Events& node_events, JobGroup& jobs)
      : events(node_events), regions(events, shares), pins(jobs, calls, events) {}

  Events& events;
  ShareTable shares;
  RegionTable regions;
  Pins pins;
};

}  // namespace weft::gateway
