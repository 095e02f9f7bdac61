// The manager's own life, and its look-ups. attachments.cc and region_access.cc have the rest.
#include "service/resources/resource_manager.h"

#include "dataplane/base/check.h"
#include "service/resources/catalog/catalog.h"
#include "service/resources/catalog/quotas.h"
#include "service/resources/model/errors.h"
#include "service/resources/regions/region_handover.h"
#include "service/resources/regions/region_timer.h"

namespace weft {

using resources::Catalog;
using resources::EntryPtr;
using resources::Kind;

absl::StatusOr<std::unique_ptr<ResourceManager>> ResourceManager::Open(
    const ResourceOptions& options, std::unique_ptr<resources::Dataplane> dataplane) {
  WEFT_ASSIGN_OR_RETURN(std::unique_ptr<Catalog> catalog,
                        resources::RestoreCatalog(options, std::move(dataplane)));
  catalog->state_dir = options.state_dir;
  std::unique_ptr<ResourceManager> manager(new ResourceManager(std::move(catalog)));
  // From here on a failure ends in the destructor, which parks these again.
  RecoverUnretainedRegions(*manager->catalog_);
  WEFT_ASSIGN_OR_RETURN(manager->timer_, resources::RegionTimer::Start(*manager->catalog_));
  return manager;
}

ResourceManager::ResourceManager(std::unique_ptr<Catalog> catalog) : catalog_(std::move(catalog)) {
  catalog_->dataplane->OnRegionFaulted([this](RegionKey key) { ReportRegionFaulted(key); });
}

ResourceManager::~ResourceManager() {
  catalog_->dataplane->OnRegionFaulted(nullptr);
  timer_.reset();
  HandOverRegions(*catalog_);
}

const std::string& ResourceManager::gateway_id() const { return catalog_->gateway_id; }

const IpPort& ResourceManager::advertised_address() const {
  return catalog_->dataplane->advertised_address();
}

SharedResources& ResourceManager::shared() const { return *catalog_->shared; }

void ResourceManager::OnRevoked(std::function<void(const Revocation&)> handler) {
  const std::lock_guard lock(catalog_->revocation_mutex);
  catalog_->on_revoked = std::move(handler);
}

void ResourceManager::OnEndpointClosed(std::function<void(const EndpointInfo&)> handler) {
  const std::lock_guard lock(catalog_->mutex);
  catalog_->on_endpoint_closed = std::move(handler);
}

absl::StatusOr<FabricInfo> ResourceManager::FindFabric(std::string_view name) const {
  WEFT_RETURN_IF_ERROR(resources::CheckId("fabric", name));
  const std::lock_guard lock(catalog_->mutex);
  WEFT_ASSIGN_OR_RETURN(const EntryPtr fabric,
                        catalog_->Find(Kind::kFabric, ChildName("", Kind::kFabric, name)));
  return catalog_->DescribeFabric(*fabric);
}

absl::StatusOr<FabricInfo> ResourceManager::FindFabric(FabricId id) const {
  const std::lock_guard lock(catalog_->mutex);
  const auto found = catalog_->fabrics_by_id.find(id);
  if (found == catalog_->fabrics_by_id.end() || !found->second->live()) {
    return absl::NotFoundError("no fabric has the id " + resources::HexId(id));
  }
  return catalog_->DescribeFabric(*found->second);
}

absl::StatusOr<EndpointInfo> ResourceManager::ResolveEndpoint(const ShortName& name) const {
  const std::string full_name = FullName(Kind::kEndpoint, name);
  WEFT_RETURN_IF_ERROR(CheckName("name", Kind::kEndpoint, full_name));
  const std::lock_guard lock(catalog_->mutex);
  WEFT_ASSIGN_OR_RETURN(const EntryPtr endpoint, catalog_->Find(Kind::kEndpoint, full_name));
  if (!endpoint->opening) {
    return absl::NotFoundError("no program has " + resources::Describe(full_name) + " open");
  }
  return DescribeOpening(*endpoint);
}

absl::StatusOr<EndpointInfo> ResourceManager::FindEndpoint(FabricId fabric, EndpointId id) const {
  const std::lock_guard lock(catalog_->mutex);
  const auto found = catalog_->endpoints_by_id.find(id);
  if (found == catalog_->endpoints_by_id.end() || found->second->fabric().fabric_id != fabric) {
    return absl::NotFoundError("the endpoint is not open in this fabric");
  }
  return DescribeOpening(*found->second);
}

std::vector<EndpointInfo> ResourceManager::ListOpenEndpoints() const {
  const std::lock_guard lock(catalog_->mutex);
  std::vector<EndpointInfo> open;
  for (const auto& [name, endpoint] : catalog_->table(Kind::kEndpoint)) {
    if (const auto& opening = endpoint->opening; opening && opening->uplink != nullptr) {
      open.push_back(DescribeOpening(*endpoint));
    }
  }
  return open;
}

std::vector<ShortName> ResourceManager::ListProvisionedEndpoints() const {
  const std::lock_guard lock(catalog_->mutex);
  std::vector<ShortName> names;
  for (const auto& [name, endpoint] : catalog_->table(Kind::kEndpoint)) {
    if (endpoint->live() && !endpoint->ephemeral()) names.push_back(resources::Shorten(name));
  }
  return names;
}

std::vector<FabricUsage> ResourceManager::ListFabricUsage() const {
  const std::lock_guard lock(catalog_->mutex);
  std::vector<FabricUsage> fabrics;
  for (const auto& [name, fabric] : catalog_->table(Kind::kFabric)) {
    if (!fabric->live()) continue;
    fabrics.push_back({resources::Shorten(name).fabric, fabric->fabric_id, DescribeQuota(*fabric)});
  }
  return fabrics;
}

std::vector<DomainUsage> ResourceManager::ListDomainUsage() const {
  const std::lock_guard lock(catalog_->mutex);
  std::vector<DomainUsage> domains;
  for (const auto& [name, domain] : catalog_->table(Kind::kDomain)) {
    if (!domain->live()) continue;
    const ShortName ids = resources::Shorten(name);
    domains.push_back({.fabric = ids.fabric,
                       .domain = ids.domain,
                       .usage = DescribeQuota(*domain),
                       .failed_transfers = domain->failed_transfers});
  }
  return domains;
}

BudgetUsage ResourceManager::region_budget() const { return catalog_->pool->usage(); }

}  // namespace weft
