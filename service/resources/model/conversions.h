// Converts between the API's messages and the dataplane's types.
#pragma once

#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "dataplane/gateway/node/node_types.h"
#include "service/resources/model/resource_types.h"
#include "weft/v1/resources.pb.h"

namespace weft::resources {

inline constexpr char kDefaultTransportPolicy[] = "shm,efa,verbs,udp";

google::protobuf::Timestamp WallTime();
Duration FromProto(const google::protobuf::Duration& duration);
google::protobuf::Duration ToProto(Duration duration);
Access FromProto(v1::Access access);
absl::StatusOr<v1::Access> ToProto(std::string_view field, Access access);
RegionTraits TraitsOf(const v1::Region& region);
// Sets in `region` those of the traits that are given.
absl::Status SetTraits(const RegionTraits& traits, v1::Region& region);
// ACCESS_UNSPECIFIED says nothing. Values that are not known give no access.
std::optional<Access> IfGiven(v1::Access access);
EndpointLimits LimitsOf(const v1::Endpoint& endpoint);
absl::Status SetLimits(const EndpointLimits& limits, v1::Endpoint& endpoint);

bool AllowsSharedMemory(const v1::Fabric& fabric);
LinkPolicy LinkPolicyOf(const v1::Fabric& fabric);

}  // namespace weft::resources
