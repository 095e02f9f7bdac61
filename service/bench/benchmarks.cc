#include "service/bench/benchmarks.h"

#include <future>
#include <stop_token>

#include "dataplane/base/check.h"
#include "dataplane/base/thread.h"
#include "service/bench/peer_calls.h"
#include "service/bench/plan.h"
#include "service/peering/peering.h"
#include "service/resources/model/errors.h"
#include "service/resources/provisioning/provisioner.h"

namespace weft {
namespace bench {
namespace {

constexpr Duration kPingTimeout = std::chrono::seconds(5);
// The follower gets this long to say why it went away.
constexpr Duration kTimeToExplain = std::chrono::seconds(2);

std::filesystem::path ProgramBesideOurs() {
  std::error_code ignored;  // Starting the program then fails, and names the path.
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe", ignored);
  return (self.empty() ? "/proc/self/exe" : self.parent_path()) / "weftd-bench";
}

// Sees the following end through on a thread of its own, whichever node that end is on.
class Follower {
 public:
  using Work = std::function<absl::Status(const std::stop_token&)>;

  ~Follower() {
    cancel_.request_stop();
    if (thread_.joinable()) thread_.join();
  }

  absl::Status Start(Work work) {
    Result<std::thread> thread = StartQuietThread("weft-bench", [this, work = std::move(work)] {
      promise_.set_value(work(cancel_.get_token()));
    });
    if (!thread.ok()) return resources::ToCanonical(thread.status());
    thread_ = *std::move(thread);
    return absl::OkStatus();
  }

  bool EndsWithin(Duration time) const {
    return outcome_.wait_for(time) == std::future_status::ready;
  }
  // The status is ok unless the follower has failed by now.
  absl::Status status() const { return EndsWithin({}) ? outcome_.get() : absl::OkStatus(); }

 private:
  std::promise<absl::Status> promise_;
  const std::shared_future<absl::Status> outcome_ = promise_.get_future();
  std::stop_source cancel_;
  std::thread thread_;
};

absl::Status Gather(EndProcess& leader, const Follower& follower, const Task& task,
                    const KeepGoing& keep_going, v1::RunBenchmarkResponse& response) {
  const auto all_is_well = [&] {
    WEFT_RETURN_IF_ERROR(keep_going());
    return follower.status();
  };
  for (const uint64_t size : task.sizes) {
    if (size == 0) break;
    WEFT_ASSIGN_OR_RETURN(const EndReport report,
                          leader.Expect(EndReport::Kind::kFigures, all_is_well));
    *response.add_results() = ToResult(report.figures);
  }
  WEFT_RETURN_IF_ERROR(leader.Expect(EndReport::Kind::kEnd, all_is_well).status());
  while (!follower.EndsWithin(kCheckInterval)) WEFT_RETURN_IF_ERROR(keep_going());
  return follower.status();
}

// When one end fails, the other only finds it gone, so the first failure is the one to report.
absl::Status FindCause(absl::Status failure, EndProcess& leader, const Follower& follower) {
  if (!absl::IsAborted(failure)) return failure;
  absl::Status other;
  if (failure == follower.status()) {
    const Instant deadline = Now() + kTimeToExplain;
    const auto in_time = [&] { return Now() < deadline ? absl::OkStatus() : failure; };
    while (other.ok()) other = leader.Expect(EndReport::Kind::kFigures, in_time).status();
  } else if (follower.EndsWithin(kTimeToExplain)) {
    other = follower.status();
  }
  return other.ok() || absl::IsAborted(other) ? failure : other;
}

}  // namespace
}  // namespace bench

Benchmarks::Benchmarks(const resources::Lookup& lookup, SharedResources& shared,
                       resources::Provisioner& provisioner, Peering& peering, PeerPolicy policy,
                       std::string attach_socket)
    : peering_(peering),
      policy_(std::move(policy)),
      facilities_{lookup, shared, provisioner, bench::ProgramBesideOurs(),
                  std::move(attach_socket)},
      peer_service_(bench::NewPeerService(facilities_, policy_)) {
  policy_.self = lookup.advertised_address();
}

absl::Status Benchmarks::Run(const std::string& fabric, const v1::RunBenchmarkRequest& request,
                             const bench::KeepGoing& keep_going,
                             v1::RunBenchmarkResponse& response) {
  WEFT_ASSIGN_OR_RETURN(const bench::Task task, bench::PlanBenchmark(request));
  WEFT_ASSIGN_OR_RETURN(const FabricInfo info, facilities_.lookup.FindFabric(fabric));
  IpPort peer = policy_.self;
  if (!request.peer_address().empty()) {
    // The ping shows whether the peer is allowed and can be reached, before anything is started.
    WEFT_ASSIGN_OR_RETURN(const PingResult ping,
                          peering_.Ping(request.peer_address(), fabric, bench::kPingTimeout));
    peer = ping.gateway;
    response.set_fallback_reason(ping.reply.fallback);
  }
  response.set_address(policy_.self.ToString());
  response.set_peer_address(peer.ToString());
  response.set_use_regions(task.use_regions);

  WEFT_ASSIGN_OR_RETURN(const auto site, bench::Site::Open(facilities_, fabric));
  WEFT_ASSIGN_OR_RETURN(const auto leader, site->Start(task));
  WEFT_ASSIGN_OR_RETURN(const bench::EndReport ready,
                        leader->Expect(bench::EndReport::Kind::kReady, keep_going));
  const v1::HostBenchmarkRequest ask = bench::AskToFollow(fabric, task, ready.address);
  bench::Follower follower;
  WEFT_RETURN_IF_ERROR(follower.Start([&](const std::stop_token& cancel) -> absl::Status {
    if (peer != policy_.self) return bench::CallHost(policy_, peer, info.secret, ask, cancel);
    WEFT_ASSIGN_OR_RETURN(const bench::Task following, bench::PlanFollowing(ask));
    return site->RunFollower(following, [&] {
      return cancel.stop_requested() ? absl::CancelledError() : absl::OkStatus();
    });
  }));
  return FindCause(Gather(*leader, follower, task, keep_going, response), *leader, follower);
}

}  // namespace weft
