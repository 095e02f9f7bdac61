#include "service/resources/model/conversions.h"

#include <algorithm>

#include "absl/strings/strip.h"
#include "dataplane/base/check.h"
#include "dataplane/formats/attach_protocol.h"
#include "google/protobuf/util/time_util.h"
#include "service/resources/model/errors.h"

namespace weft::resources {
namespace {

using google::protobuf::util::TimeUtil;

constexpr std::pair<v1::Capability, Capabilities> kCapabilities[] = {
    {v1::CAPABILITY_MESSAGES, Capabilities::kMessages},
    {v1::CAPABILITY_TAGGED, Capabilities::kTagged},
    {v1::CAPABILITY_RMA, Capabilities::kRma},
    {v1::CAPABILITY_ATOMICS, Capabilities::kAtomics}};

}  // namespace

google::protobuf::Timestamp WallTime() {
  const Duration since_epoch = std::chrono::system_clock::now().time_since_epoch();
  return TimeUtil::NanosecondsToTimestamp(since_epoch.count());
}

Duration FromProto(const google::protobuf::Duration& duration) {
  return Duration(TimeUtil::DurationToNanoseconds(duration));
}

google::protobuf::Duration ToProto(Duration duration) {
  return TimeUtil::NanosecondsToDuration(duration.count());
}

Access FromProto(v1::Access access) {
  if (access == v1::ACCESS_READ_WRITE) return Access::kReadWrite;
  return access == v1::ACCESS_READ ? Access::kRead : Access::kNone;
}

absl::StatusOr<v1::Access> ToProto(std::string_view field, Access access) {
  switch (access) {
    case Access::kWrite:
      break;
    case Access::kNone:
      return v1::ACCESS_NONE;
    case Access::kRead:
      return v1::ACCESS_READ;
    case Access::kReadWrite:
      return v1::ACCESS_READ_WRITE;
  }
  return BadField(field, "use kNone, kRead or kReadWrite");
}

RegionTraits TraitsOf(const v1::Region& region) {
  return {FromProto(region.domain_access()),
          FromProto(region.fabric_access()),
          {region.labels().begin(), region.labels().end()}};
}

absl::Status SetTraits(const RegionTraits& traits, v1::Region& region) {
  if (traits.domain_access) {
    WEFT_ASSIGN_OR_RETURN(const v1::Access access, ToProto("domain_access", *traits.domain_access));
    region.set_domain_access(access);
  }
  if (traits.fabric_access) {
    WEFT_ASSIGN_OR_RETURN(const v1::Access access, ToProto("fabric_access", *traits.fabric_access));
    region.set_fabric_access(access);
  }
  for (const auto& [key, value] : traits.labels) (*region.mutable_labels())[key] = value;
  return absl::OkStatus();
}

std::optional<Access> IfGiven(v1::Access access) {
  if (access == v1::ACCESS_UNSPECIFIED) return std::nullopt;
  return v1::Access_IsValid(access) ? FromProto(access) : Access::kNone;
}

EndpointLimits LimitsOf(const v1::Endpoint& endpoint) {
  Capabilities set = Capabilities::kNone;
  size_t found = 0;
  for (const auto& [capability, bit] : kCapabilities) {
    if (std::ranges::count(endpoint.capabilities(), capability) == 0) continue;
    set = set | bit;
    ++found;
  }
  return {found == std::size(kCapabilities) ? Capabilities::kAll : set, endpoint.send_queue_size(),
          endpoint.receive_queue_size()};
}

absl::Status SetLimits(const EndpointLimits& limits, v1::Endpoint& endpoint) {
  for (const auto& [field, size] : {std::pair("send_queue_size", limits.send_queue_size),
                                    std::pair("receive_queue_size", limits.receive_queue_size)}) {
    if (size == 0 || size > attach::kMaxQueueSize) {
      return BadField(field, size, " is out of range: use 1 to ", attach::kMaxQueueSize);
    }
  }
  endpoint.set_send_queue_size(limits.send_queue_size);
  endpoint.set_receive_queue_size(limits.receive_queue_size);
  endpoint.clear_capabilities();
  for (const auto& [capability, bit] : kCapabilities) {
    if (Includes(limits.capabilities, bit)) endpoint.add_capabilities(capability);
  }
  if (!Includes(LimitsOf(endpoint).capabilities, limits.capabilities)) {
    return BadField("capabilities", "this gateway has only messages, tagged, rma and atomics");
  }
  return absl::OkStatus();
}

bool AllowsSharedMemory(const v1::Fabric& fabric) {
  const std::string& policy = fabric.transport_policy();
  return (policy.find("shm") != std::string::npos) != policy.starts_with('^');
}

LinkPolicy LinkPolicyOf(const v1::Fabric& fabric) {
  absl::string_view list = fabric.transport_policy();
  LinkPolicy policy;
  if (list == kDefaultTransportPolicy) return policy;
  policy.named = !absl::ConsumePrefix(&list, "^");
  const auto position = [&](Transport link) { return list.find(std::string(TransportName(link))); };
  std::erase_if(policy.allowed, [&](Transport link) {
    return (position(link) != absl::string_view::npos) != policy.named;
  });
  std::ranges::stable_sort(policy.allowed, {}, position);
  return policy;
}

}  // namespace weft::resources
