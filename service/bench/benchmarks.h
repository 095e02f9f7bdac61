// Runs `weftctl bench` in the gateway. Each end is a child process that attaches as a tenant's
// program does, so it measures what tenants get, and its failure is not the gateway's.
//
// May use: api/include, api/proto, dataplane/base, service/calls, service/peering,
// service/resources/catalog, service/resources/model, service/resources/provisioning,
// service/resources/sharing, service/security, service/text.
#pragma once

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "service/bench/site.h"
#include "service/peering/peer_policy.h"
#include "service/resources/catalog/lookup.h"
#include "service/resources/sharing/shared_resources.h"

namespace grpc {
class Service;
}  // namespace grpc

namespace weft::resources {
class Provisioner;
}  // namespace weft::resources

namespace weft {

class Peering;

namespace v1 {
class RunBenchmarkRequest;
class RunBenchmarkResponse;
}  // namespace v1

// Thread-safe.
class Benchmarks {
 public:
  // The first two arguments must outlive this. The ends attach through `attach_socket`.
  Benchmarks(const resources::Lookup& lookup, SharedResources& shared,
             resources::Provisioner& provisioner, Peering& peering, PeerPolicy policy,
             std::string attach_socket);

  // Register this with the gRPC server, which must shut down before Benchmarks is destroyed.
  grpc::Service* peer_service() const { return peer_service_.get(); }

  // `fabric` is a short name. However the benchmark ends, it leaves nothing on this node.
  absl::Status Run(const std::string& fabric, const v1::RunBenchmarkRequest& request,
                   const bench::KeepGoing& keep_going, v1::RunBenchmarkResponse& response);

 private:
  Peering& peering_;
  PeerPolicy policy_;
  bench::Facilities facilities_;
  const std::shared_ptr<grpc::Service> peer_service_;
};

}  // namespace weft
