// The part of ResourceManager that holds programs' attachments, endpoints and regions.
#include <openssl/crypto.h>

#include <algorithm>
#include <functional>

#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "service/resources/catalog/edit.h"
#include "service/resources/catalog/footprint.h"
#include "service/resources/catalog/management.h"
#include "service/resources/catalog/quotas.h"
#include "service/resources/model/conversions.h"
#include "service/resources/model/endpoint_ids.h"
#include "service/resources/model/errors.h"
#include "service/resources/regions/region_handover.h"
#include "service/resources/resource_manager.h"
#include "service/text/quote.h"

namespace weft {
namespace resources {
namespace {

absl::StatusOr<EntryPtr> DomainOf(const Catalog& catalog, AttachmentId id) {
  const auto found = catalog.attachments.find(id);
  if (found == catalog.attachments.end()) {
    return absl::NotFoundError("the attachment has ended, or its domain was deleted");
  }
  return found->second.domain;
}

bool Admits(const v1::Domain& domain, const Applicant& applicant, bool dev) {
  const std::string& token = domain.token();
  if (token.empty() && domain.user_ids().empty()) return dev;
  if (std::ranges::count(domain.user_ids(), applicant.user_id) > 0) return true;
  return !token.empty() && token.size() == applicant.token.size() &&
         CRYPTO_memcmp(token.data(), applicant.token.data(), token.size()) == 0;
}

// Outside --dev, a stranger does not learn whether the domain exists.
absl::Status CheckAdmission(const Catalog& catalog, const std::string& name,
                            const Applicant& applicant) {
  const absl::StatusOr<EntryPtr> entry = catalog.Find(Kind::kDomain, name);
  if (entry.ok() && Admits(std::get<v1::Domain>((*entry)->resource), applicant, catalog.dev)) {
    if (IsRemoved(catalog, **entry)) return CheckNotRemoved(catalog, Kind::kDomain, name);
    if (!std::get<v1::Domain>((*entry)->resource).closed()) return absl::OkStatus();
    return Error(absl::StatusCode::kPermissionDenied, Describe(name),
                 " is closed: it admits no program until its owner opens it");
  }
  WEFT_RETURN_IF_ERROR(CheckApplied(catalog, name));
  if (!entry.ok() && catalog.dev) return entry.status();
  return Error(absl::StatusCode::kPermissionDenied, Describe(name),
               catalog.dev ? "" : " does not exist or", " does not admit user id ",
               applicant.user_id, applicant.token.empty() ? " without a token" : " with this token",
               ": point WEFT_TOKEN_FILE at the domain's token, or add the id to its user_ids");
}

// The operator is told what the applicant is not. `name` is a well-formed name of a domain.
void ReportRefusedAttach(const Catalog& catalog, const std::string& name,
                         const Applicant& applicant) {
  const absl::StatusOr<EntryPtr> fabric = catalog.Find(Kind::kFabric, ParentName(name));
  const auto report = [&](const char* cause, const char* why) {
    catalog.shared->refusals().Report(fabric.ok() ? (*fabric)->fabric_id : 0,
                                      Refusals::Kind::kAttach, cause,
                                      absl::StrCat("a program of user id ", applicant.user_id,
                                                   " may not attach to ", Describe(name), why));
  };
  const absl::StatusOr<EntryPtr> entry = catalog.Find(Kind::kDomain, name);
  if (!CheckApplied(catalog, name).ok()) {
    return report("not_applied", ", whose manifests cannot be applied");
  }
  if (!entry.ok()) return report("unknown_domain", ", which does not exist");
  if (std::get<v1::Domain>((*entry)->resource).closed() || IsRemoved(catalog, **entry)) {
    return report("closed", ", which is closed");
  }
  if (!applicant.token.empty()) return report("token", ": its token is not the domain's");
  report("user", ": it has no token, and the domain's user_ids do not list it");
}

AttachmentInfo DescribeAttachment(const Catalog& catalog, AttachmentId id, const Entry& domain) {
  return {id, Shorten(domain.name).domain, catalog.DescribeFabric(domain.fabric())};
}

// Claims an entry that belongs to `owner`.
absl::StatusOr<EntryPtr> ClaimEphemeral(Catalog& catalog, Edit& edit, AttachmentId owner,
                                        std::string_view id, const Resource& wanted) {
  const Kind kind = KindOf(wanted);
  const std::string chosen =
      id.empty() ? KindName(kind).substr(0, 1) + "-" + HexId(RandomId()) : std::string(id);
  WEFT_RETURN_IF_ERROR(CheckId("name", chosen));
  WEFT_ASSIGN_OR_RETURN(const EntryPtr domain, DomainOf(catalog, owner));
  WEFT_ASSIGN_OR_RETURN(Resource made, MakeResource(ChildName(domain->name, kind, chosen), wanted));
  if (auto* endpoint = std::get_if<v1::Endpoint>(&made)) endpoint->set_ephemeral(true);
  if (auto* region = std::get_if<v1::Region>(&made)) region->set_ephemeral(true);
  auto entry = std::make_shared<Entry>(std::move(made));
  entry->handles.attachment = owner;
  WEFT_RETURN_IF_ERROR(edit.Claim(entry));
  return entry;
}

absl::Status ServeOpening(Catalog& catalog, const Entry& endpoint, EndpointId id,
                          Capabilities capabilities, UplinkFiles& uplink) {
  const FabricId fabric = endpoint.fabric().fabric_id;
  return ToCanonical(catalog.dataplane->AddEndpoint(
      {.fabric = fabric,
       .id = id,
       .uplink = uplink.memory,
       .doorbell = std::move(uplink.doorbell),
       .capabilities = capabilities,
       .domain = Shorten(endpoint.name).domain,
       .uplink_fd = std::move(uplink.file),
       .charge_staging = std::bind_front(ChargeMapping, catalog.shared, fabric)}));
}

absl::StatusOr<EndpointInfo> OpenAnew(Catalog& catalog, Edit& edit, AttachmentId attachment,
                                      const EntryPtr& endpoint, UplinkFiles& uplink) {
  const EndpointId id = NewEndpointId(catalog.gateway_id);
  const EndpointLimits limits = LimitsOf(std::get<v1::Endpoint>(endpoint->resource));
  const Usage more = UsageOfOpening(*endpoint);
  WEFT_RETURN_IF_ERROR(CheckQuotas(catalog, *endpoint, more));
  WEFT_ASSIGN_OR_RETURN(Holding holding,
                        catalog.shared->Take(endpoint->fabric().fabric_id, FootprintOfOpening()));
  uplink.memory = WithHolding(std::move(uplink.memory), std::move(holding));
  absl::Status reserved =
      catalog.reservations->Put({.name = endpoint->name,
                                 .body = Serialize(endpoint->resource),
                                 .handles = {.attachment = attachment, .endpoint_id = id}});
  if (reserved.ok()) reserved = ReserveUnexpectedBytes(catalog, *endpoint, more.unexpected_bytes);
  // Last, since taking it from the dataplane again would mean waiting under the lock.
  if (reserved.ok()) reserved = ServeOpening(catalog, *endpoint, id, limits.capabilities, uplink);
  if (!reserved.ok()) {
    catalog.reservations->Erase(endpoint->name).IgnoreError();
    return reserved;
  }
  Charge(*endpoint, more);
  edit.AddOpening(endpoint, {attachment, id, limits, uplink.memory});
  return DescribeOpening(*endpoint);
}

absl::StatusOr<EntryPtr> FindHeldEndpoint(const Catalog& catalog, AttachmentId attachment,
                                          EndpointId id) {
  const auto holder = catalog.attachments.find(attachment);
  if (holder == catalog.attachments.end() || !holder->second.endpoints.contains(id)) {
    return absl::NotFoundError("the endpoint was closed or deleted");
  }
  return catalog.endpoints_by_id.at(id);
}

absl::StatusOr<EntryPtr> FindOwnedRegion(const Catalog& catalog, AttachmentId attachment,
                                         RegionKey write_key) {
  const auto found = catalog.regions_by_key.find(write_key);
  if (found == catalog.regions_by_key.end() || !found->second->ephemeral() ||
      found->second->handles.attachment != attachment ||
      found->second->handles.write_key != write_key) {
    return absl::NotFoundError("the region was closed or deleted");
  }
  return found->second;
}

absl::StatusOr<EntryPtr> ResumeRegion(Catalog& catalog, AttachmentId attachment, RegionKey key,
                                      const std::shared_ptr<RegionMemory>& memory, Edit& edit) {
  WEFT_ASSIGN_OR_RETURN(EntryPtr region, FindOwnedRegion(catalog, attachment, key));
  if (region->memory != nullptr) {
    return absl::AlreadyExistsError(Describe(region->name) + " has already been resumed");
  }
  if (region->region().size_bytes() != memory->size()) {
    return BadField("size", Describe(region->name), " was reserved with ",
                    region->region().size_bytes(), " bytes");
  }
  region->memory = memory;
  if (absl::Status served = edit.Serve(region); !served.ok()) {
    region->memory = nullptr;
    return served;
  }
  return region;
}

absl::StatusOr<EntryPtr> AddRegion(Catalog& catalog, AttachmentId attachment,
                                   const ClientRegion& request,
                                   const std::shared_ptr<RegionMemory>& memory, Edit& edit) {
  WEFT_ASSIGN_OR_RETURN(const auto domain_access, ToProto("domain_access", request.domain_access));
  WEFT_ASSIGN_OR_RETURN(const auto fabric_access, ToProto("fabric_access", request.fabric_access));
  v1::Region wanted;
  wanted.set_size_bytes(request.size);
  wanted.set_domain_access(domain_access);
  wanted.set_fabric_access(fabric_access);
  WEFT_ASSIGN_OR_RETURN(EntryPtr region,
                        ClaimEphemeral(catalog, edit, attachment, request.id, wanted));
  DrawKeys(region->handles);
  region->memory = memory;
  WEFT_RETURN_IF_ERROR(edit.Commit(region));
  return region;
}

}  // namespace

absl::StatusOr<ShortName> NameWithin(const Catalog& catalog, AttachmentId attachment,
                                     std::string_view text) {
  WEFT_ASSIGN_OR_RETURN(const EntryPtr domain, DomainOf(catalog, attachment));
  ShortName own = Shorten(domain->name);
  if (text.find('/') == std::string_view::npos) {
    WEFT_RETURN_IF_ERROR(CheckId("name", text));
    own.id = text;
    return own;
  }
  WEFT_ASSIGN_OR_RETURN(ShortName name, ParseShortName("name", text));
  if (name.fabric != own.fabric) {
    return Error(absl::StatusCode::kPermissionDenied, name.ToString(), " is not in fabric ",
                 own.fabric, ", and nothing crosses between fabrics");
  }
  return name;
}

}  // namespace resources

using resources::Edit;
using resources::EntryPtr;
using resources::Kind;

absl::StatusOr<AttachmentInfo> ResourceManager::Attach(std::string_view domain,
                                                       const std::optional<Applicant>& applicant) {
  const size_t slash = domain.find('/');
  if (slash == std::string_view::npos) {
    return resources::BadField("domain", text::Quote(domain), " is not of the form FABRIC/DOMAIN");
  }
  WEFT_RETURN_IF_ERROR(resources::CheckId("domain", domain.substr(0, slash)));
  WEFT_RETURN_IF_ERROR(resources::CheckId("domain", domain.substr(slash + 1)));
  const std::string name = resources::DomainName(domain.substr(0, slash), domain.substr(slash + 1));
  const std::lock_guard lock(catalog_->mutex);
  if (applicant) {
    absl::Status admitted = resources::CheckAdmission(*catalog_, name, *applicant);
    if (!admitted.ok()) {
      resources::ReportRefusedAttach(*catalog_, name, *applicant);
      return admitted;
    }
  }
  WEFT_ASSIGN_OR_RETURN(const EntryPtr entry, catalog_->FindToUse(Kind::kDomain, name));
  WEFT_ASSIGN_OR_RETURN(
      Holding holding,
      catalog_->shared->Take(entry->fabric().fabric_id, resources::FootprintOfAttachment()));
  const AttachmentId id = RandomId();
  WEFT_RETURN_IF_ERROR(catalog_->reservations->Put(
      {.name = resources::AttachmentRecordName(id), .body = name, .handles = {.attachment = id}}));
  catalog_->attachments[id] = {.domain = entry, .holding = std::move(holding)};
  return resources::DescribeAttachment(*catalog_, id, *entry);
}

std::vector<AttachmentId> ResourceManager::ListReservedAttachments() const {
  const std::lock_guard lock(catalog_->mutex);
  std::vector<AttachmentId> reserved;
  for (const auto& [id, attachment] : catalog_->attachments) {
    if (attachment.reserved) reserved.push_back(id);
  }
  return reserved;
}

absl::StatusOr<AttachmentInfo> ResourceManager::Resume(AttachmentId attachment) {
  const std::lock_guard lock(catalog_->mutex);
  WEFT_ASSIGN_OR_RETURN(const EntryPtr domain, resources::DomainOf(*catalog_, attachment));
  if (!std::exchange(catalog_->attachments.at(attachment).reserved, false)) {
    return absl::AbortedError("the attachment is in use on another connection");
  }
  return resources::DescribeAttachment(*catalog_, attachment, *domain);
}

void ResourceManager::FinishResuming(AttachmentId attachment) {
  StopAwaitingMemory(*catalog_, attachment);
  Edit edit(*catalog_);
  const auto found = catalog_->attachments.find(attachment);
  if (found == catalog_->attachments.end()) return;
  const resources::Attachment held = found->second;
  for (const EndpointId id : held.endpoints) {
    const EntryPtr endpoint = catalog_->endpoints_by_id.at(id);
    if (DescribeOpening(*endpoint).uplink == nullptr) edit.CloseOpening(endpoint);
  }
  for (const std::string& name : held.regions) {
    const EntryPtr region = catalog_->table(Kind::kRegion).at(name);
    if (region->memory == nullptr) edit.Remove(region);
  }
}

void ResourceManager::Detach(AttachmentId attachment) {
  Edit(*catalog_).RemoveAttachment(attachment);
  StopAwaitingMemory(*catalog_, attachment);
}

absl::StatusOr<EndpointInfo> ResourceManager::CreateEndpoint(AttachmentId attachment,
                                                             std::string_view id,
                                                             const EndpointLimits& limits,
                                                             UplinkFiles uplink) {
  v1::Endpoint wanted;
  WEFT_RETURN_IF_ERROR(resources::SetLimits(limits, wanted));
  if (wanted.capabilities().empty()) {
    return resources::BadField("capabilities", "ask for at least one");
  }
  Edit edit(*catalog_);
  WEFT_ASSIGN_OR_RETURN(const EntryPtr endpoint,
                        resources::ClaimEphemeral(*catalog_, edit, attachment, id, wanted));
  auto opened = resources::OpenAnew(*catalog_, edit, attachment, endpoint, uplink);
  if (!opened.ok()) edit.Remove(endpoint);
  return opened;
}

absl::StatusOr<EndpointInfo> ResourceManager::OpenProvisionedEndpoint(AttachmentId attachment,
                                                                      std::string_view id,
                                                                      UplinkFiles uplink) {
  WEFT_RETURN_IF_ERROR(resources::CheckId("name", id));
  Edit edit(*catalog_);
  WEFT_ASSIGN_OR_RETURN(const EntryPtr domain, resources::DomainOf(*catalog_, attachment));
  const std::string name = ChildName(domain->name, Kind::kEndpoint, id);
  WEFT_ASSIGN_OR_RETURN(const EntryPtr endpoint, catalog_->FindToUse(Kind::kEndpoint, name));
  if (endpoint->opening) {
    return absl::FailedPreconditionError(resources::Describe(name) +
                                         " is already open, and takes one program at a time");
  }
  return resources::OpenAnew(*catalog_, edit, attachment, endpoint, uplink);
}

absl::StatusOr<EndpointInfo> ResourceManager::ResumeEndpoint(AttachmentId attachment, EndpointId id,
                                                             UplinkFiles uplink) {
  Edit edit(*catalog_);
  WEFT_ASSIGN_OR_RETURN(const EntryPtr endpoint,
                        resources::FindHeldEndpoint(*catalog_, attachment, id));
  const resources::Opening reserved = endpoint->opening.value_or(resources::Opening());
  if (reserved.uplink != nullptr) {
    return absl::AlreadyExistsError(resources::Describe(endpoint->name) + " is already open");
  }
  uplink.memory = resources::WithHolding(std::move(uplink.memory), reserved.reserved);
  WEFT_RETURN_IF_ERROR(
      resources::ServeOpening(*catalog_, *endpoint, id, reserved.limits.capabilities, uplink));
  edit.AddOpening(endpoint, {attachment, id, reserved.limits, uplink.memory});
  return DescribeOpening(*endpoint);
}

absl::Status ResourceManager::CloseEndpoint(AttachmentId attachment, EndpointId id) {
  absl::StatusOr<EntryPtr> endpoint;
  {
    Edit edit(*catalog_);
    endpoint = resources::FindHeldEndpoint(*catalog_, attachment, id);
    if (endpoint.ok()) edit.CloseOpening(*endpoint);
  }
  if (!endpoint.ok()) {
    // The program reuses its buffers on any answer, so a deletion that came first must be complete.
    std::unique_lock lock(catalog_->mutex);
    catalog_->endpoints_withdrawn.Wait(
        lock, [&] { return !catalog_->withdrawing_endpoints.contains(id); });
  }
  return endpoint.status();
}

absl::StatusOr<EndpointInfo> ResourceManager::ResolveEndpoint(AttachmentId attachment,
                                                              std::string_view name) const {
  std::unique_lock lock(catalog_->mutex);
  WEFT_ASSIGN_OR_RETURN(const ShortName found, NameWithin(*catalog_, attachment, name));
  WEFT_RETURN_IF_ERROR(CheckWithinReach(*catalog_, attachment, Kind::kEndpoint, found));
  lock.unlock();
  return ResolveEndpoint(found);
}

absl::StatusOr<bool> ResourceManager::ChargePair(EndpointId payer, EndpointId other) {
  const std::lock_guard lock(catalog_->mutex);
  return resources::ChargePair(*catalog_, payer, other);
}

void ResourceManager::RefundPair(EndpointId one, EndpointId other) {
  const std::lock_guard lock(catalog_->mutex);
  resources::RefundPair(*catalog_, one, other);
}

absl::StatusOr<OpenedRegion> ResourceManager::CreateRegion(AttachmentId attachment,
                                                           ClientRegion region) {
  WEFT_RETURN_IF_ERROR(resources::CheckRegionSize(region.size));
  WEFT_ASSIGN_OR_RETURN(const auto memory,
                        resources::RegionMemory::Adopt(std::move(region.memory), region.size));
  Edit edit(*catalog_);
  WEFT_ASSIGN_OR_RETURN(
      const EntryPtr entry,
      region.resume_key != 0
          ? resources::ResumeRegion(*catalog_, attachment, region.resume_key, memory, edit)
          : resources::AddRegion(*catalog_, attachment, region, memory, edit));
  return OpenedRegion{.name = resources::Shorten(entry->name),
                      .fabric = entry->fabric().fabric_id,
                      .key = entry->handles.write_key,
                      .size = region.size,
                      .access = Access::kReadWrite};
}

absl::Status ResourceManager::CloseRegion(AttachmentId attachment, RegionKey write_key) {
  Edit edit(*catalog_);
  WEFT_ASSIGN_OR_RETURN(const EntryPtr region,
                        resources::FindOwnedRegion(*catalog_, attachment, write_key));
  edit.Remove(region);
  return absl::OkStatus();
}

}  // namespace weft
