#include "service/resources/catalog/management.h"

#include "service/resources/model/errors.h"

namespace weft::resources {
namespace {

using enum absl::StatusCode;

}  // namespace

// The outermost of `entry` and what holds it that has left the manifests, or null.
const Entry* Management::FindRemoved(const Entry& entry) const {
  const Entry* removed = nullptr;
  for (const Entry* each = &entry; each != nullptr; each = each->parent.get()) {
    if (follows_manifests_ && each->request_id == kRemovedRequestId) removed = each;
  }
  return removed;
}

bool Management::IsManaged(const Entry& entry) const {
  return follows_manifests_ && entry.request_id.starts_with(kManagedRequestId);
}

std::map<std::string, Stamp> Management::List(const std::string& fabric) const {
  const std::string prefix = ChildName("", Kind::kFabric, fabric);
  std::map<std::string, Stamp> managed;
  for (size_t index = 0; index < kKindCount; ++index) {
    const Catalog::Table& table = catalog_.table(static_cast<Kind>(index));
    for (auto row = table.lower_bound(prefix); row != table.end() && row->first.starts_with(prefix);
         ++row) {
      const auto& [name, entry] = *row;
      if (!fabric.empty() && entry->fabric().name != prefix) continue;
      if (!entry->live() || !IsManaged(*entry)) continue;
      managed[name] = {entry->kind(), EtagOf(entry->resource),
                       entry->request_id == kRemovedRequestId};
    }
  }
  return managed;
}

Resource Management::Show(const Entry& entry, const IpPort& gateway) const {
  Resource shown = Render(entry, gateway);
  auto* domain = std::get_if<v1::Domain>(&shown);
  if (domain != nullptr && IsRemoved(entry)) domain->set_closed(true);
  const auto mark = [](auto& resource) {
    if constexpr (requires { resource.managed_by(); }) resource.set_managed_by("manifests");
  };
  if (IsManaged(entry)) std::visit(mark, shown);
  return shown;
}

absl::Status Management::CheckMayChange(const Entry& entry) const {
  if (!IsManaged(entry)) return absl::OkStatus();
  return Error(kFailedPrecondition, Describe(entry.name),
               " is managed by the gateway's manifests (--manifest-dir): change it there");
}

absl::Status Management::CheckMayDelete(const Entry& entry) const {
  constexpr const char* kAdvice =
      " is managed by the gateway's manifests (--manifest-dir): remove it there";
  if (IsDeclared(entry)) return Error(kFailedPrecondition, Describe(entry.name), kAdvice);
  for (const EntryPtr& held : catalog_.Descendants(entry)) {
    if (!IsDeclared(*held)) continue;
    return Error(kFailedPrecondition, Describe(entry.name), " holds ", Describe(held->name),
                 ", which", kAdvice);
  }
  return absl::OkStatus();
}

absl::Status Management::CheckNotRemoved(Kind kind, std::string_view name) const {
  const absl::StatusOr<EntryPtr> entry = catalog_.Find(kind, name);
  if (!entry.ok()) {
    return kind == Kind::kFabric ? absl::OkStatus()
                                 : CheckNotRemoved(ParentKind(kind), ParentName(name));
  }
  const Entry* removed = FindRemoved(**entry);
  if (removed == nullptr) return absl::OkStatus();
  return Error(kPermissionDenied, Describe(removed->name),
               " was removed from the gateway's manifests, and is closed until it is deleted");
}

absl::Status Management::CheckWithinReach(const Entry& own, Kind kind,
                                          const ShortName& name) const {
  const bool stays =
      IsRemoved(own.fabric()) || (IsRemoved(own) && Shorten(own.name).domain == name.domain);
  return stays ? absl::OkStatus() : CheckNotRemoved(kind, FullName(kind, name));
}

absl::Status Management::CheckApplied(const std::string& domain) const {
  const absl::StatusOr<EntryPtr> entry = catalog_.Find(Kind::kDomain, domain);
  const bool is_there = entry.ok() && !IsRemoved(**entry);
  // A fault elsewhere cannot have kept a token from a domain that is there.
  for (const std::string& name : {domain, std::string(ParentName(domain)), std::string()}) {
    if (const auto fault = faults_.find(name); fault != faults_.end()) {
      return Error(is_there ? kPermissionDenied : kNotFound, Describe(domain),
                   is_there ? " is out of date on this node" : " is not on this node",
                   ", as the gateway cannot apply its manifests: ", fault->second,
                   " (an administrator sees more with `weftctl get node`)");
    }
    if (is_there) break;
  }
  return absl::OkStatus();
}

}  // namespace weft::resources
