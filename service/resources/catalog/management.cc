#include "service/resources/catalog/management.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "dataplane/base/check.h"
#include "service/resources/catalog/edit.h"
#include "service/resources/model/errors.h"
#include "service/resources/provisioning/provisioner.h"

namespace weft {
namespace resources {
namespace {

using enum absl::StatusCode;

// Takes the place of Provisioner::kManagedRequestId, so that a removal outlives this process.
constexpr char kRemovedRequestId[] = "\xff/manifests/removed";

// The outermost of `entry` and what holds it that has left the manifests, or null.
const Entry* FindRemoved(const Catalog& catalog, const Entry& entry) {
  const Entry* removed = nullptr;
  for (const Entry* each = &entry; each != nullptr; each = each->parent.get()) {
    if (catalog.follows_manifests && each->request_id == kRemovedRequestId) removed = each;
  }
  return removed;
}

bool IsDeclared(const Catalog& catalog, const Entry& entry) {
  return IsManaged(catalog, entry) && !IsRemoved(catalog, entry);
}

}  // namespace

bool IsManaged(const Catalog& catalog, const Entry& entry) {
  return catalog.follows_manifests && entry.request_id.starts_with(Provisioner::kManagedRequestId);
}

bool IsRemoved(const Catalog& catalog, const Entry& entry) {
  return FindRemoved(catalog, entry) != nullptr;
}

void ShowManagement(const Catalog& catalog, const Entry& entry, Resource& shown) {
  auto* domain = std::get_if<v1::Domain>(&shown);
  if (domain != nullptr && IsRemoved(catalog, entry)) domain->set_closed(true);
  if (!IsManaged(catalog, entry)) return;
  std::visit(
      [](auto& resource) {
        if constexpr (requires { resource.managed_by(); }) resource.set_managed_by("manifests");
      },
      shown);
}

absl::Status CheckMayChange(const Catalog& catalog, const Entry& entry) {
  if (!IsManaged(catalog, entry)) return absl::OkStatus();
  return Error(kFailedPrecondition, Describe(entry.name),
               " is managed by the gateway's manifests (--manifest-dir): change it there");
}

absl::Status CheckMayDelete(const Catalog& catalog, const Entry& entry) {
  constexpr const char* kAdvice =
      " is managed by the gateway's manifests (--manifest-dir): remove it there";
  if (IsDeclared(catalog, entry)) return Error(kFailedPrecondition, Describe(entry.name), kAdvice);
  for (const EntryPtr& held : catalog.Descendants(entry)) {
    if (!IsDeclared(catalog, *held)) continue;
    return Error(kFailedPrecondition, Describe(entry.name), " holds ", Describe(held->name),
                 ", which", kAdvice);
  }
  return absl::OkStatus();
}

absl::Status Impose(Edit& edit, const EntryPtr& entry, const Resource& resource,
                    const Handles& handles) {
  const absl::Status stored = edit.Revise(entry, resource, handles);
  if (stored.ok()) return absl::OkStatus();
  spdlog::warn("the change to {} is in force, but is not stored: {}", Describe(entry->name),
               MessageOf(stored));
  return edit.Apply(entry, resource, handles);
}

absl::Status CheckNotRemoved(const Catalog& catalog, Kind kind, std::string_view name) {
  const absl::StatusOr<EntryPtr> entry = catalog.Find(kind, name);
  if (!entry.ok()) {
    return kind == Kind::kFabric ? absl::OkStatus()
                                 : CheckNotRemoved(catalog, ParentKind(kind), ParentName(name));
  }
  const Entry* removed = FindRemoved(catalog, **entry);
  if (removed == nullptr) return absl::OkStatus();
  return Error(kPermissionDenied, Describe(removed->name),
               " was removed from the gateway's manifests, and is closed until it is deleted");
}

absl::Status CheckWithinReach(const Catalog& catalog, AttachmentId attachment, Kind kind,
                              const ShortName& name) {
  const Entry& own = *catalog.attachments.at(attachment).domain;
  const bool stays = IsRemoved(catalog, own.fabric()) ||
                     (IsRemoved(catalog, own) && Shorten(own.name).domain == name.domain);
  return stays ? absl::OkStatus() : CheckNotRemoved(catalog, kind, FullName(kind, name));
}

absl::Status CheckApplied(const Catalog& catalog, const std::string& domain) {
  const absl::StatusOr<EntryPtr> entry = catalog.Find(Kind::kDomain, domain);
  const bool is_there = entry.ok() && !IsRemoved(catalog, **entry);
  // A fault elsewhere cannot have kept a token from a domain that is there.
  for (const std::string& name : {domain, std::string(ParentName(domain)), std::string()}) {
    if (const auto fault = catalog.manifest_faults.find(name);
        fault != catalog.manifest_faults.end()) {
      return Error(is_there ? kPermissionDenied : kNotFound, Describe(domain),
                   is_there ? " is out of date on this node" : " is not on this node",
                   ", as the gateway cannot apply its manifests: ", fault->second,
                   " (an administrator sees more with `weftctl get node`)");
    }
    if (is_there) break;
  }
  return absl::OkStatus();
}

}  // namespace resources

using resources::Edit;
using resources::EntryPtr;
using resources::Kind;

Provisioner::Provisioner(ResourceManager& manager, Caller caller)
    : catalog_(*manager.catalog_), caller_(caller) {
  if (caller != Caller::kManifests) return;
  const std::lock_guard lock(catalog_.mutex);
  catalog_.follows_manifests = true;
}

std::map<std::string, Stamp> Provisioner::ListManaged(const std::string& fabric) const {
  const std::string prefix = ChildName("", Kind::kFabric, fabric);
  const std::lock_guard lock(catalog_.mutex);
  std::map<std::string, Stamp> managed;
  for (size_t index = 0; index < resources::kKindCount; ++index) {
    const resources::Catalog::Table& table = catalog_.table(static_cast<Kind>(index));
    for (auto row = table.lower_bound(prefix); row != table.end() && row->first.starts_with(prefix);
         ++row) {
      const auto& [name, entry] = *row;
      if (!fabric.empty() && entry->fabric().name != prefix) continue;
      if (!entry->live() || !IsManaged(catalog_, *entry)) continue;
      managed[name] = {entry->kind(), resources::EtagOf(entry->resource),
                       entry->request_id == resources::kRemovedRequestId};
    }
  }
  return managed;
}

absl::Status Provisioner::SetRemoved(Kind kind, const std::string& name, bool removed) {
  Edit edit(catalog_, Edit::Scope::kProvisioning);
  WEFT_ASSIGN_OR_RETURN(const EntryPtr entry, catalog_.Find(kind, name));
  if (!IsManaged(catalog_, *entry)) return resources::NotFound(name);
  entry->request_id = removed ? resources::kRemovedRequestId : kManagedRequestId;
  const resources::Handles handles = entry->handles;
  const resources::Resource resource = entry->resource;
  return Impose(edit, entry, resource, handles);
}

void Provisioner::SetManifestFaults(std::map<std::string, std::string> faults) {
  const std::lock_guard lock(catalog_.mutex);
  catalog_.manifest_faults = std::move(faults);
}

absl::Status Provisioner::CheckNotRemoved(const std::string& fabric) const {
  const std::lock_guard lock(catalog_.mutex);
  return resources::CheckNotRemoved(catalog_, Kind::kFabric, ChildName("", Kind::kFabric, fabric));
}

std::set<std::string> Provisioner::ListAttachedDomains() const {
  const std::lock_guard lock(catalog_.mutex);
  std::set<std::string> domains;
  for (const auto& [id, attachment] : catalog_.attachments) domains.insert(attachment.domain->name);
  return domains;
}

absl::StatusOr<size_t> Provisioner::DetachPrograms(const std::string& name) {
  const Kind kind = std::ranges::count(name, '/') <= 1 ? Kind::kFabric : Kind::kDomain;
  WEFT_RETURN_IF_ERROR(CheckName("name", kind, name));
  Edit edit(catalog_);
  WEFT_ASSIGN_OR_RETURN(const EntryPtr entry, catalog_.Find(kind, name));
  const std::vector<AttachmentId> attachments = catalog_.AttachmentsWithin(*entry);
  for (const AttachmentId id : attachments) {
    edit.RevokeAttachment(id, "an operator detached the programs of " + resources::Describe(name));
  }
  return attachments.size();
}

absl::Status ResourceManager::CheckOpenToPeers(const ShortName& name) const {
  const std::lock_guard lock(catalog_->mutex);
  if (name.domain.empty()) {
    return CheckNotRemoved(*catalog_, Kind::kFabric, ChildName("", Kind::kFabric, name.fabric));
  }
  const std::string domain = resources::DomainName(name.fabric, name.domain);
  WEFT_RETURN_IF_ERROR(CheckName("name", Kind::kDomain, domain));
  if (name.id.empty()) return CheckNotRemoved(*catalog_, Kind::kDomain, domain);
  WEFT_RETURN_IF_ERROR(resources::CheckId("name", name.id));
  return CheckNotRemoved(*catalog_, Kind::kRegion, FullName(Kind::kRegion, name));
}

}  // namespace weft
