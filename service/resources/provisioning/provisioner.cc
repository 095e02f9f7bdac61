#include "service/resources/provisioning/provisioner.h"

#include <spdlog/spdlog.h>
#include <xxhash.h>

#include <algorithm>

#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "service/resources/catalog/edit.h"
#include "service/resources/catalog/management.h"
#include "service/resources/catalog/quotas.h"
#include "service/resources/model/conversions.h"
#include "service/resources/model/errors.h"
#include "service/resources/provisioning/set_aside.h"
#include "service/resources/regions/regions.h"

namespace weft {
namespace resources {
namespace {

using enum absl::StatusCode;

constexpr size_t kMaxRequestIdBytes = 128;

absl::StatusOr<EntryPtr> MakeEntry(const CreateRequest& request) {
  const Kind kind = KindOf(request.resource);
  const std::string& request_id = request.request_id;
  if (kind != Kind::kFabric) {
    WEFT_RETURN_IF_ERROR(CheckName("parent", ParentKind(kind), request.parent));
  }
  if (request_id.size() > kMaxRequestIdBytes) {
    return BadField("request_id", "use at most ", kMaxRequestIdBytes, " bytes");
  }
  std::string id = request.id;
  if (id.empty() && kind == Kind::kTransfer) {  // A retry must arrive at the same name.
    id = "t-" +
         HexId(request_id.empty() ? RandomId() : XXH3_64bits(request_id.data(), request_id.size()));
  }
  WEFT_RETURN_IF_ERROR(CheckId(KindName(kind) + "_id", id));
  WEFT_ASSIGN_OR_RETURN(Resource resource,
                        MakeResource(ChildName(request.parent, kind, id), request.resource));
  auto entry = std::make_shared<Entry>(std::move(resource));
  entry->request_id = request_id;
  return entry;
}

// Claims `entry`, or returns what an earlier try of the same request made.
absl::StatusOr<std::optional<Resource>> ClaimOrRecall(Catalog& catalog, const EntryPtr& entry) {
  Edit edit(catalog);
  if (const auto earlier = catalog.Find(entry->kind(), entry->name);
      earlier.ok() && !entry->request_id.empty() && (*earlier)->request_id == entry->request_id) {
    return std::optional(catalog.Show(**earlier));
  }
  WEFT_RETURN_IF_ERROR(edit.Claim(entry));
  return std::optional<Resource>();
}

// Commits a claimed region, with the bytes that were set aside for it or else with zeros.
absl::Status ProvideMemory(Catalog& catalog, const EntryPtr& entry, bool validate_only) {
  if (const std::optional<RetainedFile> file = FindDeclaredBytes(catalog, *entry)) {
    return validate_only ? absl::OkStatus() : CommitWithFile(catalog, entry, *file);
  }
  if (!validate_only) return AllocateRegion(catalog, entry);
  const v1::Region& region = entry->region();
  return catalog.pool->CheckRoom(entry->fabric().fabric_id, region.size_bytes(), region.retain());
}

absl::Status CheckEtag(const Entry& entry, const std::string& etag) {
  if (etag.empty() || etag == EtagOf(entry.resource)) return absl::OkStatus();
  return Error(kAborted, "etag: ", Describe(entry.name),
               " has changed since it was read: get it again and retry");
}

// What deleting `entry` would break, or nothing.
std::string DescribeUse(const Catalog& catalog, const Entry& entry) {
  if (entry.opening) return "is open in a program";
  if (entry.ephemeral()) return "belongs to a program";
  if (IsRunningTransfer(entry)) return "is running";
  if (entry.kind() == Kind::kRegion && entry.region().state() == v1::Region::STATE_FILLING) {
    return "is being filled";
  }
  if (entry.memory != nullptr && entry.memory->IsShared()) return "is mapped by a program";
  if (entry.awaited) return "may be mapped by a program that has yet to re-attach";
  std::vector<EntryPtr> children = catalog.Descendants(entry);
  // The record of a transfer that has ended is only history.
  std::erase_if(children, [](const EntryPtr& child) {
    return child->kind() == Kind::kTransfer && !IsRunningTransfer(*child);
  });
  if (!children.empty()) {
    return absl::StrCat(
        "still holds ", Describe(children.back()->name),
        children.size() > 1 ? absl::StrCat(" and ", children.size() - 1, " more") : "");
  }
  return catalog.AttachmentsWithin(entry).empty() ? "" : "has a program attached";
}

bool TakesRightsAway(const v1::Region& before, const v1::Region& after) {
  return after.domain_access() < before.domain_access() ||
         after.fabric_access() < before.fabric_access();
}

// Calls `visit` for each live match whose name comes after `after`, while it returns true.
template <typename Visit>
void Scan(const Catalog::Table& table, const NamePattern& pattern, const LabelFilter& filter,
          const std::string& after, Visit visit) {
  const std::string& prefix = pattern.prefix();
  for (auto row = after < prefix ? table.lower_bound(prefix) : table.upper_bound(after);
       row != table.end() && row->first.starts_with(prefix); ++row) {
    const Entry& entry = *row->second;
    if (entry.live() && pattern.Matches(entry.name) && filter.Matches(LabelsOf(entry.resource)) &&
        !visit(entry)) {
      return;
    }
  }
}

void ForgetOldTransfers(Catalog& catalog, Edit& edit) {
  std::vector<EntryPtr> ended;
  for (const auto& [name, entry] : catalog.table(Kind::kTransfer)) {
    if (!IsRunningTransfer(*entry)) ended.push_back(entry);
  }
  if (ended.size() <= Provisioner::kMaxEndedTransfers) return;
  // One fabric's busy history must not push out the little that another has.
  FairShare records = catalog.shared->Divide(Provisioner::kMaxEndedTransfers);
  for (const EntryPtr& entry : ended) records.Take(entry->fabric().fabric_id);
  std::erase_if(ended, [&](const EntryPtr& entry) {
    const FabricId fabric = entry->fabric().fabric_id;
    return records.held(fabric) <= records.reserve(fabric);
  });
  if (ended.empty()) return;
  const EntryPtr oldest = std::ranges::min(ended, {}, [](const EntryPtr& entry) {
    const auto& time = std::get<v1::Transfer>(entry->resource).end_time();
    return std::pair(time.seconds(), time.nanos());
  });
  edit.Delete(oldest).IgnoreError();  // It stays, which harms nobody.
}

}  // namespace
}  // namespace resources

using resources::Edit;
using resources::Entry;
using resources::EntryPtr;
using resources::Kind;
using resources::LabelFilter;
using resources::NamePattern;
using resources::Resource;

absl::StatusOr<Created> Provisioner::Create(const CreateRequest& request) {
  WEFT_ASSIGN_OR_RETURN(const EntryPtr entry, resources::MakeEntry(request));
  const bool is_region = entry->kind() == Kind::kRegion;
  if (is_region && entry->region().size_bytes() == 0) {
    return resources::BadField("size_bytes", "give the region's size, of at least 1 byte");
  }
  WEFT_ASSIGN_OR_RETURN(auto earlier, resources::ClaimOrRecall(catalog_, entry));
  if (earlier) return Created{*std::move(earlier)};

  const resources::ClaimGuard guard(catalog_, entry);
  if (is_region) {
    WEFT_RETURN_IF_ERROR(resources::ProvideMemory(catalog_, entry, request.validate_only));
  } else if (!request.validate_only) {
    WEFT_RETURN_IF_ERROR(Edit(catalog_, Edit::Scope::kProvisioning).Commit(entry));
    if (entry->kind() == Kind::kDomain) ReturnRegionsTo(catalog_, entry);
  }
  const std::lock_guard lock(catalog_.mutex);
  return Created{catalog_.Show(*entry), !request.validate_only};
}

absl::StatusOr<Resource> Provisioner::Get(Kind kind, const std::string& name) const {
  WEFT_RETURN_IF_ERROR(CheckName("name", kind, name));
  const std::lock_guard lock(catalog_.mutex);
  WEFT_ASSIGN_OR_RETURN(const EntryPtr entry, catalog_.Find(kind, name));
  return catalog_.Show(*entry);
}

absl::StatusOr<Page> Provisioner::List(const ListRequest& request) const {
  // Labels can make a full page larger than the 4 MiB that gRPC's clients take by default.
  constexpr size_t kMaxPageBytes = 3 * kMiB;
  const std::string query = KindName(request.kind) + " " + request.parent + " " + request.filter;
  WEFT_ASSIGN_OR_RETURN(const auto pattern, NamePattern::ForChildren(request.kind, request.parent));
  WEFT_ASSIGN_OR_RETURN(const auto filter, LabelFilter::Parse(request.filter));
  WEFT_ASSIGN_OR_RETURN(const size_t page_size, resources::ReadPageSize(request.page_size));
  WEFT_ASSIGN_OR_RETURN(const auto after, resources::ReadPageToken(query, request.page_token));

  const std::lock_guard lock(catalog_.mutex);
  if (const std::string_view ancestor = pattern.fixed_ancestor(); !ancestor.empty()) {
    WEFT_ASSIGN_OR_RETURN(const Kind kind, resources::KindOfName(ancestor));
    WEFT_RETURN_IF_ERROR(catalog_.Find(kind, ancestor).status());
  }
  Page page;
  size_t bytes = 0;
  resources::Scan(catalog_.table(request.kind), pattern, filter, after, [&](const Entry& entry) {
    const std::string& only = request.only_fabric;
    if (!only.empty() && resources::Shorten(entry.name).fabric != only) return true;
    if (page.resources.size() == page_size || bytes > kMaxPageBytes) {
      page.next_page_token =
          resources::MakePageToken(query, resources::NameOf(page.resources.back()));
      return false;
    }
    page.resources.push_back(catalog_.Show(entry));
    bytes +=
        std::visit([](const auto& each) { return each.ByteSizeLong(); }, page.resources.back());
    return true;
  });
  return page;
}

absl::StatusOr<Resource> Provisioner::Update(const Resource& wanted,
                                             const google::protobuf::FieldMask& mask,
                                             bool validate_only) {
  const Kind kind = resources::KindOf(wanted);
  const std::string& name = resources::NameOf(wanted);
  WEFT_RETURN_IF_ERROR(CheckName(KindName(kind) + ".name", kind, name));
  Edit edit(catalog_, Edit::Scope::kProvisioning);
  WEFT_ASSIGN_OR_RETURN(const EntryPtr entry, catalog_.Find(kind, name));
  WEFT_RETURN_IF_ERROR(resources::CheckEtag(*entry, resources::EtagOf(wanted)));
  if (entry->ephemeral()) {
    return absl::FailedPreconditionError(resources::Describe(name) +
                                         " belongs to a program: only what is provisioned changes");
  }
  WEFT_ASSIGN_OR_RETURN(Resource updated, resources::UpdateResource(entry->resource, wanted, mask));
  const bool differs = resources::EtagOf(updated) != resources::EtagOf(entry->resource);
  if (differs && caller_ == Caller::kApi) WEFT_RETURN_IF_ERROR(CheckMayChange(catalog_, *entry));
  if (validate_only || !differs) {
    Entry preview = *entry;
    preview.resource = std::move(updated);
    return catalog_.Show(preview);
  }
  resources::Handles handles = entry->handles;
  if (kind == Kind::kRegion &&
      resources::TakesRightsAway(entry->region(), std::get<v1::Region>(updated))) {
    DrawKeys(handles);
  }
  WEFT_RETURN_IF_ERROR(caller_ == Caller::kManifests
                           ? Impose(edit, entry, updated, handles)
                           : edit.Revise(entry, std::move(updated), handles));
  return catalog_.Show(*entry);
}

absl::Status Provisioner::Delete(const DeleteRequest& request) {
  WEFT_RETURN_IF_ERROR(CheckName("name", request.kind, request.name));
  Edit edit(catalog_, Edit::Scope::kProvisioning);
  const absl::StatusOr<EntryPtr> entry = catalog_.Find(request.kind, request.name);
  if (!entry.ok()) return request.allow_missing ? absl::OkStatus() : entry.status();
  WEFT_RETURN_IF_ERROR(resources::CheckEtag(**entry, request.etag));
  if (caller_ == Caller::kApi) WEFT_RETURN_IF_ERROR(CheckMayDelete(catalog_, **entry));
  if (const std::string use = request.force ? "" : resources::DescribeUse(catalog_, **entry);
      !use.empty()) {
    return resources::Error(absl::StatusCode::kFailedPrecondition,
                            resources::Describe(request.name), " ", use,
                            ": use force to delete it anyway");
  }
  using enum resources::Disposal;
  return request.validate_only ? absl::OkStatus()
                               : edit.Delete(*entry, request.set_aside ? kSetAside : kDelete);
}

absl::Status Provisioner::CreateTemporaryDomain(const std::string& name, const v1::Domain& wanted) {
  WEFT_ASSIGN_OR_RETURN(Resource domain, resources::MakeResource(name, wanted));
  const auto entry = std::make_shared<Entry>(std::move(domain));
  entry->handles.attachment = RandomId();  // Ephemeral, though no attachment owns it.
  Edit edit(catalog_);
  WEFT_RETURN_IF_ERROR(edit.Claim(entry));
  edit.Publish(*entry);
  return edit.Serve(entry);
}

absl::StatusOr<resources::ProfileReport> Provisioner::GetProfile(const std::string& fabric) const {
  WEFT_RETURN_IF_ERROR(CheckName("fabric", Kind::kFabric, fabric));
  const std::lock_guard lock(catalog_.mutex);
  WEFT_ASSIGN_OR_RETURN(const EntryPtr entry, catalog_.Find(Kind::kFabric, fabric));
  return catalog_.profiles.Report(entry->fabric_id);
}

absl::StatusOr<std::shared_ptr<resources::Watch>> Provisioner::Watch(Kind kind,
                                                                     const std::string& name,
                                                                     const std::string& filter) {
  using resources::Change;
  WEFT_ASSIGN_OR_RETURN(const auto pattern, NamePattern::Parse("name", kind, name));
  WEFT_ASSIGN_OR_RETURN(const auto labels, LabelFilter::Parse(filter));
  auto watch = std::make_shared<resources::Watch>(kind, pattern, labels);

  const std::lock_guard lock(catalog_.mutex);
  std::erase_if(catalog_.watches, [](const auto& each) { return each.expired(); });
  resources::Scan(catalog_.table(kind), pattern, labels, "", [&](const Entry& entry) {
    watch->Push({Change::Type::kExisting, std::make_shared<const Resource>(catalog_.Show(entry))});
    return true;
  });
  watch->Push({Change::Type::kSynced});
  catalog_.watches.push_back(watch);
  return watch;
}

void Provisioner::EndWatches(const absl::Status& reason) {
  const std::lock_guard lock(catalog_.mutex);
  for (const auto& weak : catalog_.watches) {
    if (const auto watch = weak.lock()) watch->End(reason);
  }
}

absl::StatusOr<resources::RegionReader> Provisioner::ReadRegion(const std::string& name,
                                                                uint64_t offset, uint64_t length,
                                                                bool allow_incomplete) {
  return resources::RegionReader::Open(catalog_, name, offset, length, allow_incomplete);
}

absl::StatusOr<std::unique_ptr<resources::RegionWriter>> Provisioner::WriteRegion(
    const std::string& name, uint64_t offset) {
  return resources::RegionWriter::ForExisting(catalog_, name, offset);
}

absl::StatusOr<std::unique_ptr<resources::RegionWriter>> Provisioner::WriteNewRegion(
    const CreateRequest& request) {
  if (request.validate_only) {
    return resources::BadField("create.validate_only", "call CreateRegion to validate");
  }
  WEFT_ASSIGN_OR_RETURN(EntryPtr entry, resources::MakeEntry(request));
  WEFT_ASSIGN_OR_RETURN(auto earlier, resources::ClaimOrRecall(catalog_, entry));
  if (earlier) return resources::RegionWriter::ForRepeat(std::get<v1::Region>(*earlier));
  return resources::RegionWriter::ForClaimed(catalog_, std::move(entry));
}

absl::StatusOr<Resource> Provisioner::ResetRegion(const std::string& name, bool force) {
  WEFT_RETURN_IF_ERROR(CheckName("name", Kind::kRegion, name));
  std::unique_lock lock(catalog_.mutex);
  WEFT_ASSIGN_OR_RETURN(const EntryPtr region, catalog_.Find(Kind::kRegion, name));
  lock.unlock();
  WEFT_RETURN_IF_ERROR(resources::ResetRegion(catalog_, region, force));
  lock.lock();
  return catalog_.Show(*region);
}

std::vector<v1::Transfer> Provisioner::ListRunningTransfers() const {
  const std::lock_guard lock(catalog_.mutex);
  std::vector<v1::Transfer> running;
  for (const auto& [name, entry] : catalog_.table(Kind::kTransfer)) {
    if (entry->live() && resources::IsRunningTransfer(*entry)) {
      running.push_back(std::get<v1::Transfer>(entry->resource));
    }
  }
  return running;
}

bool Provisioner::ReportTransfer(const v1::Transfer& report) {
  Edit edit(catalog_, Edit::Scope::kProvisioning);
  const absl::StatusOr<EntryPtr> entry = catalog_.Find(Kind::kTransfer, report.name());
  if (!entry.ok() || !resources::IsRunningTransfer(**entry)) return false;
  v1::Transfer transfer = std::get<v1::Transfer>((*entry)->resource);
  if (transfer.uid() != report.uid()) return false;
  transfer.set_state(report.state());
  transfer.set_total_bytes(report.total_bytes());
  transfer.set_transferred_bytes(report.transferred_bytes());
  transfer.set_transport(report.transport());
  if (report.state() == v1::Transfer::STATE_RUNNING) {
    edit.Apply(*entry, transfer, {}).IgnoreError();  // Only serving a region can fail.
    return true;
  }
  transfer.set_checksum(report.checksum());
  if (report.has_error()) *transfer.mutable_error() = report.error();
  *transfer.mutable_end_time() = resources::WallTime();
  if (report.state() == v1::Transfer::STATE_FAILED) ++(*entry)->parent->failed_transfers;
  if (const absl::Status stored = edit.Revise(*entry, transfer, {}); !stored.ok()) {
    spdlog::warn("{} has ended, but will run again after a restart: {}",
                 resources::Describe(report.name()), resources::MessageOf(stored));
    edit.Apply(*entry, transfer, {}).IgnoreError();
  }
  resources::ForgetOldTransfers(catalog_, edit);
  return true;
}

}  // namespace weft
