#include "service/resources/catalog/entry.h"

#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "service/resources/model/conversions.h"
#include "service/resources/model/errors.h"

namespace weft::resources {
namespace {

using enum absl::StatusCode;

template <typename Scope>
void ShowUsage(const Usage& usage, Scope& scope) {
  scope.mutable_usage()->set_endpoints(usage.endpoints);
  scope.mutable_usage()->set_regions(usage.regions);
  scope.mutable_usage()->set_registered_bytes(usage.registered_bytes);
  scope.mutable_usage()->set_channel_bytes(usage.channel_bytes);
  scope.mutable_usage()->set_unexpected_bytes(usage.unexpected_bytes);
  scope.mutable_usage()->set_transfers(usage.transfers);
}

void ShowOpening(const Entry& entry, const IpPort& gateway, v1::Endpoint& endpoint) {
  if (!entry.opening) {
    endpoint.set_state(v1::Endpoint::STATE_DETACHED);
    return;
  }
  endpoint.set_state(entry.opening->uplink != nullptr ? v1::Endpoint::STATE_ATTACHED
                                                      : v1::Endpoint::STATE_RESERVED);
  const EndpointAddress address{
      .gateway = gateway, .fabric = entry.fabric().fabric_id, .endpoint = entry.opening->id};
  endpoint.set_address(&address, sizeof address);
  if (const PodName& pod = entry.opening->pod; !pod.empty()) {
    endpoint.mutable_pod()->set_namespace_(pod.name_space);
    endpoint.mutable_pod()->set_name(pod.name);
  }
}

}  // namespace

Resource Render(const Entry& entry, const IpPort& gateway) {
  Resource shown = entry.resource;
  if (auto* fabric = std::get_if<v1::Fabric>(&shown)) {
    fabric->clear_secret();
    ShowUsage(entry.usage, *fabric);
  } else if (auto* domain = std::get_if<v1::Domain>(&shown)) {
    domain->clear_token();
    ShowUsage(entry.usage, *domain);
  } else if (auto* endpoint = std::get_if<v1::Endpoint>(&shown)) {
    ShowOpening(entry, gateway, *endpoint);
  }
  return shown;
}

EndpointInfo DescribeOpening(const Entry& endpoint) {
  const Opening opening = endpoint.opening.value_or(Opening());
  return {.name = Shorten(endpoint.name),
          .fabric = endpoint.fabric().fabric_id,
          .id = opening.id,
          .attachment = opening.attachment,
          .limits = opening.limits,
          .max_unexpected_bytes = endpoint.usage.unexpected_bytes,
          .ephemeral = endpoint.ephemeral(),
          .uplink = opening.uplink,
          .pod = opening.pod};
}

bool IsRunningTransfer(const Entry& entry) {
  const auto* transfer = std::get_if<v1::Transfer>(&entry.resource);
  return transfer != nullptr && transfer->state() == v1::Transfer::STATE_RUNNING;
}

bool IsReadable(const v1::Region& region) { return region.state() == v1::Region::STATE_READY; }

absl::Status CheckHasMemory(const Entry& region) {
  if (region.memory != nullptr) return absl::OkStatus();
  if (region.ephemeral()) {
    return Error(kAborted, "the owner of ", Describe(region.name), " has yet to re-attach");
  }
  if (region.awaited) {
    return Error(kAborted, "a program that may hold the memory of ", Describe(region.name),
                 " has yet to re-attach");
  }
  return Error(kDataLoss, Describe(region.name),
               " lost its memory and there was no room for more: make room, and then write all of "
               "it again or reset it");
}

absl::Status CheckWhole(const Entry& region) {
  const std::string subject = Describe(region.name);
  constexpr char kAdvice[] =
      ": write all of it again, or make it zeros with `weftctl reset region`";
  switch (region.region().state()) {
    case v1::Region::STATE_READY:
      return absl::OkStatus();
    case v1::Region::STATE_FILLING:
      return Error(kDataLoss, subject, " is still being filled: wait until it is ready");
    case v1::Region::STATE_MEMORY_LOST:
      return Error(kDataLoss, subject, " lost its memory and is empty", kAdvice);
    default:
      return Error(kDataLoss, subject, " is incomplete because a write or a transfer stopped ",
                   "part way, or the machine rebooted before it was synced", kAdvice);
  }
}

OpenedRegion OpenWith(const Entry& region, Access access) {
  return {.name = Shorten(region.name),
          .fabric = region.fabric().fabric_id,
          .key = access == Access::kReadWrite ? region.handles.write_key : region.handles.read_key,
          .size = region.region().size_bytes(),
          .access = access,
          .generation = region.region().generation(),
          .traits = TraitsOf(region.region())};
}

absl::StatusOr<OpenedRegion> OpenByPolicy(const Entry& region, bool same_domain) {
  const v1::Region& settings = region.region();
  const Access access =
      FromProto(same_domain ? settings.domain_access() : settings.fabric_access());
  if (access == Access::kNone) {
    return Error(kPermissionDenied, Describe(region.name), " may not be opened from here: its ",
                 same_domain ? "domain_access" : "fabric_access", " is none");
  }
  WEFT_RETURN_IF_ERROR(CheckHasMemory(region));
  WEFT_RETURN_IF_ERROR(CheckWhole(region));
  return OpenWith(region, access);
}

void DrawKeys(Handles& handles) {
  handles.read_key = RandomId();
  handles.write_key = RandomId();
}

}  // namespace weft::resources
