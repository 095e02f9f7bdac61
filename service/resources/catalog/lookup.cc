#include "service/resources/catalog/lookup.h"

#include "dataplane/base/check.h"
#include "service/resources/catalog/edit.h"
#include "service/resources/catalog/quotas.h"

namespace weft::resources {

const IpPort& Lookup::advertised_address() const { return served_.address(); }

absl::StatusOr<FabricInfo> Lookup::FindFabric(std::string_view name) const {
  WEFT_RETURN_IF_ERROR(CheckId("fabric", name));
  const auto lock = editor_.Lock();
  WEFT_ASSIGN_OR_RETURN(const EntryPtr fabric,
                        catalog_.Find(Kind::kFabric, ChildName("", Kind::kFabric, name)));
  return served_.DescribeFabric(*fabric);
}

absl::StatusOr<FabricInfo> Lookup::FindFabric(FabricId id) const {
  const auto lock = editor_.Lock();
  WEFT_ASSIGN_OR_RETURN(const EntryPtr fabric, catalog_.FindFabric(id));
  return served_.DescribeFabric(*fabric);
}

absl::StatusOr<EndpointInfo> Lookup::ResolveEndpoint(const ShortName& name) const {
  const auto lock = editor_.Lock();
  WEFT_ASSIGN_OR_RETURN(const EntryPtr endpoint, catalog_.FindChecked(Kind::kEndpoint, name));
  if (endpoint->opening) return DescribeOpening(*endpoint);
  return absl::NotFoundError("no program has " + Describe(endpoint->name) + " open");
}

absl::Status Lookup::CheckOpenToPeers(const ShortName& name) const {
  const auto lock = editor_.Lock();
  if (name.domain.empty()) {
    return management_.CheckNotRemoved(Kind::kFabric, ChildName("", Kind::kFabric, name.fabric));
  }
  const std::string domain = DomainName(name.fabric, name.domain);
  WEFT_RETURN_IF_ERROR(CheckName("name", Kind::kDomain, domain));
  if (name.id.empty()) return management_.CheckNotRemoved(Kind::kDomain, domain);
  WEFT_RETURN_IF_ERROR(CheckId("name", name.id));
  return management_.CheckNotRemoved(Kind::kRegion, FullName(Kind::kRegion, name));
}

std::vector<EndpointInfo> Lookup::ListOpenEndpoints() const {
  const auto lock = editor_.Lock();
  std::vector<EndpointInfo> open;
  for (const auto& [name, endpoint] : catalog_.table(Kind::kEndpoint)) {
    if (const auto& opening = endpoint->opening; opening && opening->uplink != nullptr) {
      open.push_back(DescribeOpening(*endpoint));
    }
  }
  return open;
}

std::vector<ShortName> Lookup::ListProvisionedEndpoints() const {
  const auto lock = editor_.Lock();
  std::vector<ShortName> names;
  for (const auto& [name, endpoint] : catalog_.table(Kind::kEndpoint)) {
    if (endpoint->live() && !endpoint->ephemeral()) names.push_back(Shorten(name));
  }
  return names;
}

std::vector<FabricUsage> Lookup::ListFabricUsage() const {
  const auto lock = editor_.Lock();
  std::vector<FabricUsage> fabrics;
  for (const auto& [name, fabric] : catalog_.table(Kind::kFabric)) {
    if (!fabric->live()) continue;
    fabrics.push_back({Shorten(name).fabric, fabric->fabric_id, DescribeQuota(*fabric)});
  }
  return fabrics;
}

std::vector<DomainUsage> Lookup::ListDomainUsage() const {
  const auto lock = editor_.Lock();
  std::vector<DomainUsage> domains;
  for (const auto& [name, domain] : catalog_.table(Kind::kDomain)) {
    if (!domain->live()) continue;
    const ShortName ids = Shorten(name);
    domains.push_back({.fabric = ids.fabric,
                       .domain = ids.domain,
                       .usage = DescribeQuota(*domain),
                       .failed_transfers = domain->failed_transfers});
  }
  return domains;
}

void Lookup::OnEndpointClosed(std::function<void(const EndpointInfo&)> handler) {
  editor_.OnEndpointClosed(std::move(handler));
}

}  // namespace weft::resources
