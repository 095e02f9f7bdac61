// What the API tells of the node itself and of its traffic.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "service/reconciler/reconciler.h"
#include "service/resources/catalog/lookup.h"
#include "service/resources/sharing/shared_resources.h"
#include "service/security/fingerprints.h"
#include "weft/v1/gateway.pb.h"

namespace weft {
class Health;
class Node;
}  // namespace weft

namespace weft::rpc {

class NodeReport {
 public:
  // `reconciler` may be null.
  NodeReport(const resources::Lookup& lookup, SharedResources& shared, Node& node,
             const Health& health, const Reconciler* reconciler, std::string version);

  v1::Node DescribeNode() const;
  absl::StatusOr<v1::ListEndpointStatsResponse> ListEndpointStats(
      const v1::ListEndpointStatsRequest& request) const;

 private:
  const resources::Lookup& lookup_;
  SharedResources& shared_;
  Node& node_;
  const Health& health_;
  const Reconciler* reconciler_;
  const std::string version_;
  const google::protobuf::Timestamp start_time_;
  mutable security::Fingerprints fingerprints_;
};

}  // namespace weft::rpc
