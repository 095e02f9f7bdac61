#include "service/rpc/performance_service.h"

#include <google/protobuf/util/time_util.h>

#include "dataplane/base/check.h"
#include "dataplane/base/executor.h"
#include "service/bench/benchmarks.h"
#include "service/calls/job_service.h"
#include "service/resources/model/errors.h"
#include "service/resources/provisioning/provisioner.h"
#include "service/rpc/gatekeeper.h"
#include "service/text/host_port.h"
#include "weft/v1/performance.pb.h"

namespace weft::rpc {
namespace {

using resources::ProfileReport;
using security::Right;
using security::User;

google::protobuf::Timestamp ToTimestamp(ProfileReport::Time time) {
  const Duration since_epoch = time.time_since_epoch();
  return google::protobuf::util::TimeUtil::NanosecondsToTimestamp(since_epoch.count());
}

void Describe(const ProfileReport& report, v1::Profile& profile) {
  profile.set_enabled(report.enabled());
  if (report.start) *profile.mutable_start_time() = ToTimestamp(*report.start);
  if (report.end) *profile.mutable_end_time() = ToTimestamp(*report.end);
  for (const ProfileReport::Row& row : report.rows) {
    v1::Profile::Entry& entry = *profile.add_entries();
    entry.set_operation(std::string(row.operation));
    entry.set_counter(std::string(row.counter));
    entry.set_unit(std::string(row.unit));
    entry.set_calls(row.calls);
    entry.set_total(row.total);
  }
}

class PerformanceService final : public calls::JobService {
 public:
  PerformanceService(Gatekeeper& gatekeeper, resources::Provisioner& provisioner,
                     Benchmarks& benchmarks)
      : JobService("weft.v1.PerformanceService"),
        gatekeeper_(gatekeeper),
        provisioner_(provisioner),
        benchmarks_(benchmarks) {
    Handle(&PerformanceService::RunBenchmark, &PerformanceService::GetProfile);
  }

  grpc::Status RunBenchmark(grpc::ServerContext* context, const v1::RunBenchmarkRequest* request,
                            v1::RunBenchmarkResponse* reply) {
    const std::string fabric = request->fabric().empty() ? "fabrics/default" : request->fabric();
    const std::string& peer = request->peer_address();
    // A benchmark loads nodes that others use, so it is audited.
    const Intent intent{Right::kUse, "RunBenchmark", fabric, /*changes=*/true, peer};
    return Serve(*context, intent, [&](const User& user) -> absl::Status {
      WEFT_RETURN_IF_ERROR(CheckName("fabric", resources::Kind::kFabric, fabric));
      if (const auto address = text::ParseHostPort(peer); !peer.empty() && !address.ok()) {
        return resources::BadField("peer_address", address.status().message());
      }
      const auto keep_going = [&] {
        this_job::Yield();
        return context->IsCancelled() ? absl::CancelledError("the call was cancelled")
                                      : gatekeeper_.CheckStill(*context, user);
      };
      reply->set_fabric(fabric);
      return benchmarks_.Run(resources::Shorten(fabric).fabric, *request, keep_going, *reply);
    });
  }

  grpc::Status GetProfile(grpc::ServerContext* context, const v1::GetProfileRequest* request,
                          v1::Profile* reply) {
    const Intent intent{Right::kView, "GetProfile", request->fabric()};
    return Serve(*context, intent, [&](const User&) -> absl::Status {
      WEFT_ASSIGN_OR_RETURN(const ProfileReport report, provisioner_.GetProfile(request->fabric()));
      reply->set_fabric(request->fabric());
      Describe(report, *reply);
      return absl::OkStatus();
    });
  }

 private:
  grpc::Status Serve(grpc::ServerContext& context, const Intent& intent,
                     const Gatekeeper::Work& work) {
    const absl::Status status = gatekeeper_.Run(context, intent, work);
    return {static_cast<grpc::StatusCode>(status.code()), resources::MessageOf(status)};
  }

  Gatekeeper& gatekeeper_;
  resources::Provisioner& provisioner_;
  Benchmarks& benchmarks_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakePerformanceService(Gatekeeper& gatekeeper,
                                                      resources::Provisioner& provisioner,
                                                      Benchmarks& benchmarks) {
  return std::make_unique<PerformanceService>(gatekeeper, provisioner, benchmarks);
}

}  // namespace weft::rpc
