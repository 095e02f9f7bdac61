#include "service/resources/catalog/catalog.h"

#include "dataplane/base/check.h"
#include "service/resources/model/errors.h"

namespace weft::resources {
namespace {

using enum absl::StatusCode;

}  // namespace

absl::Status NotFound(std::string_view name) {
  return Error(absl::StatusCode::kNotFound, Describe(name), " does not exist");
}

absl::StatusOr<EntryPtr> Catalog::Find(Kind kind, std::string_view name) const {
  const auto found = table(kind).find(name);
  if (found != table(kind).end() && found->second->live()) return found->second;
  if (kind != Kind::kFabric) {
    if (auto parent = Find(ParentKind(kind), ParentName(name)); !parent.ok()) return parent;
  }
  return NotFound(name);
}

absl::StatusOr<EntryPtr> Catalog::FindChecked(Kind kind, const ShortName& name) const {
  const std::string full_name = FullName(kind, name);
  WEFT_RETURN_IF_ERROR(CheckName("name", kind, full_name));
  return Find(kind, full_name);
}

absl::StatusOr<EntryPtr> Catalog::FindToUse(Kind kind, std::string_view name) const {
  absl::StatusOr<EntryPtr> found = Find(kind, name);
  for (const Entry* entry = found.ok() ? found->get() : nullptr; entry != nullptr;
       entry = entry->parent.get()) {
    if (entry->name == being_deleted_) {
      return Error(absl::StatusCode::kAborted, Describe(entry->name), " is being deleted");
    }
  }
  return found;
}

absl::StatusOr<EntryPtr> Catalog::FindFabric(FabricId id) const {
  const auto found = fabrics_by_id_.find(id);
  if (found != fabrics_by_id_.end() && found->second->live()) return found->second;
  return absl::NotFoundError("no fabric has the id " + HexId(id));
}

std::vector<EntryPtr> Catalog::Descendants(const Entry& entry) const {
  std::vector<EntryPtr> found;
  const std::string prefix = entry.name + "/";
  for (const Kind kind : {Kind::kTransfer, Kind::kEndpoint, Kind::kRegion, Kind::kDomain}) {
    for (auto row = table(kind).lower_bound(prefix);
         row != table(kind).end() && row->first.starts_with(prefix); ++row) {
      found.push_back(row->second);
    }
  }
  return found;
}

absl::Status Catalog::Place(Entry& entry) const {
  const Kind kind = entry.kind();
  if (const auto taken = table(kind).find(entry.name); taken != table(kind).end()) {
    if (taken->second->live()) {
      return Error(kAlreadyExists, Describe(entry.name), " already exists");
    }
    // A retry must not be told that its own first try has succeeded, or has failed.
    const bool retry = !entry.request_id.empty() && entry.request_id == taken->second->request_id;
    return Error(retry ? kAborted : kAlreadyExists, Describe(entry.name),
                 " is being created by another call");
  }
  if (kind == Kind::kFabric) {
    entry.fabric_id = FabricIdOf(Shorten(entry.name).fabric);
    const auto other = fabrics_by_id_.find(entry.fabric_id);
    if (other == fabrics_by_id_.end()) return absl::OkStatus();
    return Error(kAlreadyExists, "the name hashes to the id of ", Describe(other->second->name),
                 ": choose another");
  }
  WEFT_ASSIGN_OR_RETURN(entry.parent, FindToUse(ParentKind(kind), ParentName(entry.name)));
  if (!entry.parent->ephemeral() || entry.ephemeral()) return absl::OkStatus();
  return Error(kFailedPrecondition, Describe(entry.parent->name),
               " is temporary, so nothing can be provisioned in it");
}

void Catalog::Add(const EntryPtr& entry) {
  if (entry->kind() == Kind::kFabric) fabrics_by_id_.emplace(entry->fabric_id, entry);
  tables_[static_cast<size_t>(entry->kind())].emplace(entry->name, entry);
  entry->stage = Entry::Stage::kClaimed;
}

void Catalog::Erase(const Entry& entry) {
  if (entry.kind() == Kind::kFabric) fabrics_by_id_.erase(entry.fabric_id);
  tables_[static_cast<size_t>(entry.kind())].erase(entry.name);
}

}  // namespace weft::resources
