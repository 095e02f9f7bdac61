// Between the API's messages and the ends' tasks and figures, with the defaults and the limits.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "service/bench/end_protocol.h"
#include "weft/v1/performance.pb.h"

namespace weft::bench {

// The leader's task.
absl::StatusOr<Task> PlanBenchmark(const v1::RunBenchmarkRequest& request);

// What the follower needs of it. `fabric` is "F".
v1::HostBenchmarkRequest AskToFollow(const std::string& fabric, const Task& leader_task,
                                     const Address& leader);
// The follower's task. The request may be a peer's.
absl::StatusOr<Task> PlanFollowing(const v1::HostBenchmarkRequest& request);

v1::BenchmarkResult ToResult(const Figures& figures);

}  // namespace weft::bench
