#include "service/resources/provisioning/provisioner.h"

#include <spdlog/spdlog.h>
#include <xxhash.h>

#include <algorithm>

#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "service/resources/model/errors.h"

namespace weft::resources {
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

absl::Status CheckEtag(const Entry& entry, const std::string& etag) {
  if (etag.empty() || etag == EtagOf(entry.resource)) return absl::OkStatus();
  return Error(kAborted, "etag: ", Describe(entry.name),
               " has changed since it was read: get it again and retry");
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

// Revises a managed entry, and gives the change effect even if the disk or the fabric's share is
// full: it may take access away, and the next process makes it again from the manifests.
absl::Status Impose(Edit& edit, const EntryPtr& entry, const Resource& resource,
                    const Handles& handles) {
  const absl::Status stored = edit.Revise(entry, resource, handles);
  if (stored.ok()) return absl::OkStatus();
  spdlog::warn("the change to {} is in force, but is not stored: {}", Describe(entry->name),
               MessageOf(stored));
  return edit.Apply(entry, resource, handles);
}

}  // namespace

Provisioner Provisioner::ForManifests() const {
  const auto lock = editor_.Lock();
  management_.FollowManifests();
  Provisioner copy = *this;
  copy.for_manifests_ = true;
  return copy;
}

// Claims `entry`, or returns what an earlier try of the same request made.
absl::StatusOr<std::optional<Resource>> Provisioner::ClaimOrRecall(const EntryPtr& entry) {
  Edit edit(editor_);
  if (const auto earlier = catalog_.Find(entry->kind(), entry->name);
      earlier.ok() && !entry->request_id.empty() && (*earlier)->request_id == entry->request_id) {
    return std::optional(Show(**earlier));
  }
  WEFT_RETURN_IF_ERROR(edit.Claim(entry));
  return std::optional<Resource>();
}

// Commits a claimed region, with the bytes that were set aside for it or else with zeros.
absl::Status Provisioner::ProvideMemory(const EntryPtr& entry, bool validate_only) {
  if (const std::optional<RetainedFile> file = set_aside_.FindDeclaredBytes(*entry)) {
    return validate_only ? absl::OkStatus() : set_aside_.CommitWithFile(entry, *file);
  }
  return validate_only ? allocator_.CheckRoom(*entry) : allocator_.Allocate(entry);
}

absl::StatusOr<Created> Provisioner::Create(const CreateRequest& request) {
  WEFT_ASSIGN_OR_RETURN(const EntryPtr entry, MakeEntry(request));
  const bool is_region = entry->kind() == Kind::kRegion;
  if (is_region && entry->region().size_bytes() == 0) {
    return BadField("size_bytes", "give the region's size, of at least 1 byte");
  }
  WEFT_ASSIGN_OR_RETURN(auto earlier, ClaimOrRecall(entry));
  if (earlier) return Created{*std::move(earlier)};

  const ClaimGuard guard(editor_, entry);
  if (is_region) {
    WEFT_RETURN_IF_ERROR(ProvideMemory(entry, request.validate_only));
  } else if (!request.validate_only) {
    WEFT_RETURN_IF_ERROR(Edit(editor_, Edit::Scope::kProvisioning).Commit(entry));
    if (entry->kind() == Kind::kDomain) set_aside_.ReturnRegionsTo(entry);
  }
  const auto lock = editor_.Lock();
  return Created{Show(*entry), !request.validate_only};
}

absl::StatusOr<Resource> Provisioner::Get(Kind kind, const std::string& name) const {
  WEFT_RETURN_IF_ERROR(CheckName("name", kind, name));
  const auto lock = editor_.Lock();
  WEFT_ASSIGN_OR_RETURN(const EntryPtr entry, catalog_.Find(kind, name));
  return Show(*entry);
}

absl::StatusOr<Page> Provisioner::List(const ListRequest& request) const {
  // Labels can make a full page larger than the 4 MiB that gRPC's clients take by default.
  constexpr size_t kMaxPageBytes = 3 * kMiB;
  const std::string query = KindName(request.kind) + " " + request.parent + " " + request.filter;
  WEFT_ASSIGN_OR_RETURN(const auto pattern, NamePattern::ForChildren(request.kind, request.parent));
  WEFT_ASSIGN_OR_RETURN(const auto filter, LabelFilter::Parse(request.filter));
  WEFT_ASSIGN_OR_RETURN(const size_t page_size, ReadPageSize(request.page_size));
  WEFT_ASSIGN_OR_RETURN(const auto after, ReadPageToken(query, request.page_token));

  const auto lock = editor_.Lock();
  if (const std::string_view ancestor = pattern.fixed_ancestor(); !ancestor.empty()) {
    WEFT_ASSIGN_OR_RETURN(const Kind kind, KindOfName(ancestor));
    WEFT_RETURN_IF_ERROR(catalog_.Find(kind, ancestor).status());
  }
  Page page;
  size_t bytes = 0;
  Scan(catalog_.table(request.kind), pattern, filter, after, [&](const Entry& entry) {
    const std::string& only = request.only_fabric;
    if (!only.empty() && Shorten(entry.name).fabric != only) return true;
    if (page.resources.size() == page_size || bytes > kMaxPageBytes) {
      page.next_page_token = MakePageToken(query, NameOf(page.resources.back()));
      return false;
    }
    page.resources.push_back(Show(entry));
    bytes +=
        std::visit([](const auto& each) { return each.ByteSizeLong(); }, page.resources.back());
    return true;
  });
  return page;
}

absl::StatusOr<Resource> Provisioner::Update(const Resource& wanted,
                                             const google::protobuf::FieldMask& mask,
                                             bool validate_only) {
  const Kind kind = KindOf(wanted);
  const std::string& name = NameOf(wanted);
  WEFT_RETURN_IF_ERROR(CheckName(KindName(kind) + ".name", kind, name));
  Edit edit(editor_, Edit::Scope::kProvisioning);
  WEFT_ASSIGN_OR_RETURN(const EntryPtr entry, catalog_.Find(kind, name));
  WEFT_RETURN_IF_ERROR(CheckEtag(*entry, EtagOf(wanted)));
  if (entry->ephemeral()) {
    return absl::FailedPreconditionError(Describe(name) +
                                         " belongs to a program: only what is provisioned changes");
  }
  WEFT_ASSIGN_OR_RETURN(Resource updated, UpdateResource(entry->resource, wanted, mask));
  const bool differs = EtagOf(updated) != EtagOf(entry->resource);
  if (differs && !for_manifests_) WEFT_RETURN_IF_ERROR(management_.CheckMayChange(*entry));
  if (validate_only || !differs) {
    Entry preview = *entry;
    preview.resource = std::move(updated);
    return Show(preview);
  }
  Handles handles = entry->handles;
  if (kind == Kind::kRegion && TakesRightsAway(entry->region(), std::get<v1::Region>(updated))) {
    DrawKeys(handles);
  }
  WEFT_RETURN_IF_ERROR(for_manifests_ ? Impose(edit, entry, updated, handles)
                                      : edit.Revise(entry, std::move(updated), handles));
  return Show(*entry);
}

// What deleting `entry` would break, or nothing.
std::string Provisioner::DescribeUse(const Entry& entry) const {
  if (entry.opening) return "is open in a program";
  if (entry.ephemeral()) return "belongs to a program";
  if (IsRunningTransfer(entry)) return "is running";
  if (entry.kind() == Kind::kRegion && entry.region().state() == v1::Region::STATE_FILLING) {
    return "is being filled";
  }
  if (entry.memory != nullptr && entry.memory->IsShared()) return "is mapped by a program";
  if (entry.awaited) return "may be mapped by a program that has yet to re-attach";
  std::vector<EntryPtr> children = catalog_.Descendants(entry);
  // The record of a transfer that has ended is only history.
  std::erase_if(children, [](const EntryPtr& child) {
    return child->kind() == Kind::kTransfer && !IsRunningTransfer(*child);
  });
  if (!children.empty()) {
    return absl::StrCat(
        "still holds ", Describe(children.back()->name),
        children.size() > 1 ? absl::StrCat(" and ", children.size() - 1, " more") : "");
  }
  return attachments_.Within(entry).empty() ? "" : "has a program attached";
}

absl::Status Provisioner::Delete(const DeleteRequest& request) {
  WEFT_RETURN_IF_ERROR(CheckName("name", request.kind, request.name));
  Edit edit(editor_, Edit::Scope::kProvisioning);
  const absl::StatusOr<EntryPtr> entry = catalog_.Find(request.kind, request.name);
  if (!entry.ok()) return request.allow_missing ? absl::OkStatus() : entry.status();
  WEFT_RETURN_IF_ERROR(CheckEtag(**entry, request.etag));
  if (!for_manifests_) WEFT_RETURN_IF_ERROR(management_.CheckMayDelete(**entry));
  if (const std::string use = request.force ? "" : DescribeUse(**entry); !use.empty()) {
    return Error(absl::StatusCode::kFailedPrecondition, Describe(request.name), " ", use,
                 ": use force to delete it anyway");
  }
  using enum Disposal;
  return request.validate_only ? absl::OkStatus()
                               : edit.Delete(*entry, request.set_aside ? kSetAside : kDelete);
}

absl::StatusOr<std::shared_ptr<Watch>> Provisioner::Watch(Kind kind, const std::string& name,
                                                          const std::string& filter) {
  WEFT_ASSIGN_OR_RETURN(const auto pattern, NamePattern::Parse("name", kind, name));
  WEFT_ASSIGN_OR_RETURN(const auto labels, LabelFilter::Parse(filter));
  auto watch = std::make_shared<resources::Watch>(kind, pattern, labels);

  const auto lock = editor_.Lock();
  Scan(catalog_.table(kind), pattern, labels, "", [&](const Entry& entry) {
    watch->Push({Change::Type::kExisting, std::make_shared<const Resource>(Show(entry))});
    return true;
  });
  watch->Push({Change::Type::kSynced});
  watchers_.Add(watch);
  return watch;
}

void Provisioner::EndWatches(const absl::Status& reason) {
  const auto lock = editor_.Lock();
  watchers_.EndAll(reason);
}

absl::Status Provisioner::CreateTemporaryDomain(const std::string& name, const v1::Domain& wanted) {
  WEFT_ASSIGN_OR_RETURN(Resource domain, MakeResource(name, wanted));
  const auto entry = std::make_shared<Entry>(std::move(domain));
  entry->handles.attachment = RandomId();  // Ephemeral, though no attachment owns it.
  Edit edit(editor_);
  WEFT_RETURN_IF_ERROR(edit.Claim(entry));
  edit.Publish(*entry);
  return edit.Serve(entry);
}

absl::StatusOr<std::unique_ptr<RegionWriter>> Provisioner::WriteNewRegion(
    const CreateRequest& request) {
  if (request.validate_only) {
    return BadField("create.validate_only", "call CreateRegion to validate");
  }
  WEFT_ASSIGN_OR_RETURN(EntryPtr entry, MakeEntry(request));
  WEFT_ASSIGN_OR_RETURN(auto earlier, ClaimOrRecall(entry));
  if (earlier) return RegionWriter::ForRepeat(std::get<v1::Region>(*earlier));
  return streams_.WriteClaimed(std::move(entry));
}

absl::StatusOr<Resource> Provisioner::ResetRegion(const std::string& name, bool force) {
  WEFT_RETURN_IF_ERROR(CheckName("name", Kind::kRegion, name));
  std::unique_lock lock = editor_.Lock();
  WEFT_ASSIGN_OR_RETURN(const EntryPtr region, catalog_.Find(Kind::kRegion, name));
  lock.unlock();
  WEFT_RETURN_IF_ERROR(streams_.Reset(region, force));
  lock.lock();
  return Show(*region);
}

absl::StatusOr<ProfileReport> Provisioner::GetProfile(const std::string& fabric) const {
  WEFT_RETURN_IF_ERROR(CheckName("fabric", Kind::kFabric, fabric));
  const auto lock = editor_.Lock();
  WEFT_ASSIGN_OR_RETURN(const EntryPtr entry, catalog_.Find(Kind::kFabric, fabric));
  return served_.ReportProfile(entry->fabric_id);
}

absl::StatusOr<size_t> Provisioner::DetachPrograms(const std::string& name) {
  const Kind kind = std::ranges::count(name, '/') <= 1 ? Kind::kFabric : Kind::kDomain;
  WEFT_RETURN_IF_ERROR(CheckName("name", kind, name));
  Edit edit(editor_);
  WEFT_ASSIGN_OR_RETURN(const EntryPtr entry, catalog_.Find(kind, name));
  const std::vector<AttachmentId> attachments = attachments_.Within(*entry);
  for (const AttachmentId id : attachments) {
    edit.RevokeAttachment(id, "an operator detached the programs of " + Describe(name));
  }
  return attachments.size();
}

std::set<std::string> Provisioner::ListAttachedDomains() const {
  const auto lock = editor_.Lock();
  std::set<std::string> domains;
  for (const auto& [id, attachment] : attachments_.all()) domains.insert(attachment.domain->name);
  return domains;
}

std::vector<v1::Transfer> Provisioner::ListRunningTransfers() const {
  const auto lock = editor_.Lock();
  std::vector<v1::Transfer> running;
  for (const auto& [name, entry] : catalog_.table(Kind::kTransfer)) {
    if (entry->live() && IsRunningTransfer(*entry)) {
      running.push_back(std::get<v1::Transfer>(entry->resource));
    }
  }
  return running;
}

std::map<std::string, Stamp> Provisioner::ListManaged(const std::string& fabric) const {
  const auto lock = editor_.Lock();
  return management_.List(fabric);
}

absl::Status Provisioner::SetRemoved(Kind kind, const std::string& name, bool removed) {
  Edit edit(editor_, Edit::Scope::kProvisioning);
  WEFT_ASSIGN_OR_RETURN(const EntryPtr entry, catalog_.Find(kind, name));
  if (!management_.IsManaged(*entry)) return NotFound(name);
  entry->request_id = removed ? kRemovedRequestId : kManagedRequestId;
  const Handles handles = entry->handles;
  const Resource resource = entry->resource;
  return Impose(edit, entry, resource, handles);
}

absl::Status Provisioner::CheckNotRemoved(const std::string& fabric) const {
  const auto lock = editor_.Lock();
  return management_.CheckNotRemoved(Kind::kFabric, ChildName("", Kind::kFabric, fabric));
}

void Provisioner::SetManifestFaults(std::map<std::string, std::string> faults) {
  const auto lock = editor_.Lock();
  management_.SetFaults(std::move(faults));
}

}  // namespace weft::resources
