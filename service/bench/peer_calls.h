// Both sides of weft.v1.BenchmarkPeerService.
#pragma once

#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/status.h"
#include "service/bench/site.h"
#include "service/peering/peer_policy.h"
#include "weft/v1/performance.pb.h"

namespace grpc {
class Service;
}  // namespace grpc

namespace weft::bench {

// Both arguments must outlive the service.
std::shared_ptr<grpc::Service> NewPeerService(Facilities& facilities, const PeerPolicy& policy);

// Returns once the gateway that advertises `peer` has run the follower and cleared it away.
absl::Status CallHost(const PeerPolicy& policy, const IpPort& peer, const std::string& secret,
                      const v1::HostBenchmarkRequest& request, const std::stop_token& cancel);

}  // namespace weft::bench
