#include "service/attach/names.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "dataplane/base/check.h"
#include "service/text/host_port.h"
#include "service/text/quote.h"

namespace weft::attach {
namespace {

// This can be short, because the library asks again for as long as its caller allows.
constexpr Duration kPeerTimeout = std::chrono::seconds(3);

Result<RemoteName> ParseRemoteName(const std::string& name, const FabricInfo& fabric) {
  const std::vector<std::string> parts = absl::StrSplit(name, '/');
  WEFT_RETURN_IF_ERROR(ForClient(text::ParseHostPort(parts[0]).status()));
  if (!text::IsUtf8(name) || std::ranges::count(parts, "") > 0) {
    return Status(ErrorCode::kInvalidArgument,
                  text::Quote(name) + " is not HOST:PORT/FABRIC/DOMAIN/NAME");
  }
  if (parts[1] != fabric.name) {
    return Status(ErrorCode::kPermissionDenied,
                  absl::StrCat(text::Quote(name), " is outside this program's fabric, ",
                               fabric.name, ", and nothing crosses between fabrics"));
  }
  return RemoteName{parts[0], parts[1], parts[2], parts[3]};
}

std::string LocalPart(const RemoteName& name) {
  return ShortName{name.fabric, name.domain, name.name}.ToString();
}

}  // namespace

bool Names::IsRemote(const std::string& name) { return std::ranges::count(name, '/') == 3; }

Status Names::FindEndpoint(const ClientRequest& request, const Resolve& resolve) {
  if (!IsRemote(resolve.name)) return FindLocalEndpoint(request, resolve.name);
  WEFT_ASSIGN_OR_RETURN(const RemoteName name,
                        ParseRemoteName(resolve.name, request.attachment().fabric));
  if (IsThisGateway(name.gateway)) return FindLocalEndpoint(request, LocalPart(name));
  const absl::StatusOr<EndpointAddress> address = peering_.ResolveEndpoint(name, kPeerTimeout);
  if (!address.ok()) return ForClient(address.status());
  if (address->gateway == lookup_.advertised_address()) {
    return FindLocalEndpoint(request, LocalPart(name));
  }
  return request.Answer(
      Resolve::Reply{*address, absl::StrCat(address->gateway.ToString(), "/", LocalPart(name))});
}

Status Names::FindRegion(const ClientRequest& request, const OpenRegion& open) {
  if (!IsRemote(open.name)) return FindLocalRegion(request, open.name);
  WEFT_ASSIGN_OR_RETURN(const RemoteName name,
                        ParseRemoteName(open.name, request.attachment().fabric));
  if (IsThisGateway(name.gateway)) return FindLocalRegion(request, LocalPart(name));
  const absl::StatusOr<RemoteRegion> region = peering_.OpenRegion(name, kPeerTimeout);
  if (!region.ok()) return ForClient(region.status());
  if (region->gateway == lookup_.advertised_address()) {
    return FindLocalRegion(request, LocalPart(name));
  }
  return request.Answer(
      OpenRegion::Reply{.name = absl::StrCat(region->gateway.ToString(), "/", LocalPart(name)),
                        .gateway = region->gateway,
                        .key = region->key,
                        .size = region->size,
                        .access = region->access,
                        .generation = region->generation});
}

bool Names::IsThisGateway(const std::string& host_port) const {
  return IpPort::Parse(host_port) == lookup_.advertised_address();
}

Status Names::FindLocalEndpoint(const ClientRequest& request, const std::string& name) {
  const absl::StatusOr<EndpointInfo> endpoint =
      program_endpoints_.ResolveEndpoint(request.attachment().id, name);
  if (!endpoint.ok()) return ForClient(endpoint.status());
  const EndpointAddress address{.gateway = lookup_.advertised_address(),
                                .fabric = endpoint->fabric,
                                .endpoint = endpoint->id};
  return request.Answer(Resolve::Reply{address, endpoint->name.ToString()});
}

Status Names::FindLocalRegion(const ClientRequest& request, const std::string& name) {
  const absl::StatusOr<OpenedRegion> opened = regions_.OpenRegion(request.attachment().id, name);
  if (!opened.ok()) return ForClient(opened.status());
  const int memory = opened->memory.get();
  const bool maps = opened->memory.valid() && request.attachment().fabric.direct_local;
  return request.Answer(OpenRegion::Reply{.name = opened->name.ToString(),
                                          .gateway = lookup_.advertised_address(),
                                          .key = opened->key,
                                          .size = opened->size,
                                          .access = opened->access,
                                          .generation = opened->generation},
                        std::span(&memory, maps ? 1 : 0));
}

}  // namespace weft::attach
