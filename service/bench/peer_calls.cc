#include "service/bench/peer_calls.h"

#include "dataplane/base/check.h"
#include "service/bench/plan.h"
#include "service/calls/job_service.h"
#include "service/peering/caller_address.h"
#include "service/peering/proven_answer.h"
#include "service/peering/proven_call.h"
#include "service/resources/model/conversions.h"
#include "service/resources/model/names.h"
#include "service/security/audit_log.h"
#include "weft/v1/performance.grpc.pb.h"

namespace weft::bench {
namespace {

// The caller waits this long beyond the time limit, so that the host can say what went wrong.
constexpr Duration kTimeToAnswer = std::chrono::seconds(5);

class PeerService final : public calls::JobService {
 public:
  PeerService(Facilities& facilities, const PeerPolicy& policy)
      : JobService("weft.v1.BenchmarkPeerService"), facilities_(facilities), policy_(policy) {
    Handle(&PeerService::HostBenchmark);
  }

  grpc::Status HostBenchmark(grpc::ServerContext* context, const v1::HostBenchmarkRequest* request,
                             v1::HostBenchmarkResponse* response) {
    const auto host = [&](FabricId /*fabric*/) {
      absl::Status status = Host(*context, *request);
      Audit(*context, request->fabric(), status);
      return status;
    };
    return peering::AnswerWithProof(facilities_.lookup, facilities_.shared, *context, *request,
                                    *response, JobKind::kSlow, host);
  }

 private:
  absl::Status Host(const grpc::ServerContext& context, const v1::HostBenchmarkRequest& request) {
    WEFT_ASSIGN_OR_RETURN(const Task task, PlanFollowing(request));
    // The follower would send its messages to the leader's gateway, so that must be allowed.
    WEFT_RETURN_IF_ERROR(policy_.CheckAddress(EndpointAddress::From(task.leader).gateway));
    WEFT_ASSIGN_OR_RETURN(const auto site, Site::Open(facilities_, request.fabric()));
    return site->RunFollower(task, [&] {
      this_job::Yield();
      return context.IsCancelled() ? absl::CancelledError("the caller gave up") : absl::OkStatus();
    });
  }

  void Audit(const grpc::ServerContext& context, const std::string& fabric,
             const absl::Status& outcome) const {
    if (policy_.audit == nullptr) return;
    policy_.audit->Write({.user = "gateway",
                          .role = "peer",
                          .address = peering::CallerAddress(context.peer()),
                          .method = "HostBenchmark",
                          .resource = resources::ChildName("", resources::Kind::kFabric, fabric),
                          .code = outcome.code()});
  }

  Facilities& facilities_;
  const PeerPolicy& policy_;
};

}  // namespace

std::shared_ptr<grpc::Service> NewPeerService(Facilities& facilities, const PeerPolicy& policy) {
  return std::make_shared<PeerService>(facilities, policy);
}

absl::Status CallHost(const PeerPolicy& policy, const IpPort& peer, const std::string& secret,
                      const v1::HostBenchmarkRequest& request, const std::stop_token& cancel) {
  WEFT_RETURN_IF_ERROR(policy.CheckAddress(peer));
  v1::BenchmarkPeerService::Stub stub(peering::NewChannel(policy, TargetOf(peer)));
  peering::ProvenCall call(secret, request,
                           resources::FromProto(request.time_limit()) + kTimeToAnswer);
  const std::stop_callback on_cancel(cancel, [&call] { call.context().TryCancel(); });
  v1::HostBenchmarkResponse response;
  const absl::Status status =
      call.Verdict(stub.HostBenchmark(&call.context(), request, &response), response);
  if (status.ok()) return absl::OkStatus();
  return {status.code(), absl::StrCat("gateway ", peer.ToString(), ": ", status.message())};
}

}  // namespace weft::bench
