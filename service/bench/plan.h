// Converts between the API's messages and the ends' tasks and figures, with defaults and limits.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "service/bench/end_protocol.h"
#include "weft/v1/performance.pb.h"

namespace weft::bench {

// Returns the leader's task.
absl::StatusOr<Task> PlanBenchmark(const v1::RunBenchmarkRequest& request);

// Returns what the follower must know of the leader's task. `fabric` is a short name.
v1::HostBenchmarkRequest AskToFollow(const std::string& fabric, const Task& leader_task,
                                     const Address& leader);
// Returns the follower's task. The request may come from a peer, so it is checked.
absl::StatusOr<Task> PlanFollowing(const v1::HostBenchmarkRequest& request);

v1::BenchmarkResult ToResult(const Figures& figures);

}  // namespace weft::bench
