// The part of ResourceManager that holds programs' drafts. A draft is a claimed entry that belongs
// to its attachment. Nothing of it is stored: its program presents it to each new gateway.
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "service/resources/catalog/edit.h"
#include "service/resources/catalog/footprint.h"
#include "service/resources/model/conversions.h"
#include "service/resources/model/errors.h"
#include "service/resources/regions/regions.h"
#include "service/resources/resource_manager.h"
#include "service/resources/storage/region_sync.h"

namespace weft {
namespace resources {
namespace {

using enum absl::StatusCode;

std::string RequestIdOf(const RegionDraft& draft) { return "draft-" + HexId(draft.number); }

absl::StatusOr<std::string> FullNameOf(const Catalog& catalog, AttachmentId owner,
                                       const RegionDraft& draft) {
  // A retry must arrive at the same name.
  const std::string id = draft.region.id.empty() ? "r-" + HexId(draft.number) : draft.region.id;
  WEFT_RETURN_IF_ERROR(CheckId("name", id));
  WEFT_ASSIGN_OR_RETURN(const ShortName name, NameWithin(catalog, owner, id));
  return FullName(Kind::kRegion, name);
}

// The draft or the region that an earlier call made of it, or null.
EntryPtr Recall(const Catalog& catalog, AttachmentId owner, const std::string& name,
                const RegionDraft& draft) {
  const auto found = catalog.table(Kind::kRegion).find(name);
  if (found == catalog.table(Kind::kRegion).end()) return nullptr;
  const Entry& entry = *found->second;
  const bool ours = entry.handles.attachment == owner || (entry.live() && !entry.ephemeral());
  return ours && entry.request_id == RequestIdOf(draft) ? found->second : nullptr;
}

absl::StatusOr<EntryPtr> ClaimDraft(Catalog& catalog, Edit& edit, AttachmentId owner,
                                    const std::string& name, const RegionDraft& draft) {
  const ClientRegion& request = draft.region;
  if (request.size == 0) return BadField("size", "a region needs at least 1 byte");
  if (const Entry& domain = *catalog.attachments.at(owner).domain;
      draft.retain && domain.ephemeral()) {
    return Error(kFailedPrecondition, Describe(domain.name),
                 " is temporary, so it retains nothing");
  }
  WEFT_ASSIGN_OR_RETURN(const auto domain_access, ToProto("domain_access", request.domain_access));
  WEFT_ASSIGN_OR_RETURN(const auto fabric_access, ToProto("fabric_access", request.fabric_access));
  v1::Region wanted;
  wanted.set_size_bytes(request.size);
  wanted.set_retain(draft.retain);
  wanted.set_domain_access(domain_access);
  wanted.set_fabric_access(fabric_access);
  WEFT_ASSIGN_OR_RETURN(Resource made, MakeResource(name, wanted));
  std::get<v1::Region>(made).set_ephemeral(!draft.retain);
  auto entry = std::make_shared<Entry>(std::move(made));
  entry->request_id = RequestIdOf(draft);
  entry->handles.attachment = owner;
  WEFT_RETURN_IF_ERROR(edit.Claim(entry));
  return entry;
}

absl::StatusOr<std::shared_ptr<RegionMemory>> MemoryOf(const Catalog& catalog, FabricId fabric,
                                                       RegionDraft& draft) {
  ClientRegion& request = draft.region;
  if (!draft.retain) return RegionMemory::Adopt(std::move(request.memory), request.size);
  if (!request.memory.valid()) {
    return RegionMemory::AllocateNameless(catalog.pool, fabric, request.size);
  }
  return RegionMemory::TakeBack(catalog.pool, fabric, /*retain=*/true, request.memory.get(),
                                request.size);
}

// Returns the draft's entry, with its memory. It is live if the draft has been committed.
absl::StatusOr<EntryPtr> Hold(Catalog& catalog, AttachmentId owner, RegionDraft& draft) {
  EntryPtr entry;
  {
    Edit edit(catalog);
    WEFT_ASSIGN_OR_RETURN(const std::string name, FullNameOf(catalog, owner, draft));
    entry = Recall(catalog, owner, name, draft);
    if (entry == nullptr) {
      WEFT_ASSIGN_OR_RETURN(entry, ClaimDraft(catalog, edit, owner, name, draft));
    } else if (entry->region().size_bytes() != draft.region.size ||
               entry->region().retain() != draft.retain) {
      return BadField("draft", Describe(name), " was drafted with other settings");
    } else if (const UniqueFd& presented = draft.region.memory;
               entry->memory != nullptr && presented.valid() &&
               !entry->memory->IsSameFile(presented.get())) {
      return BadField("draft", Describe(name), " was drafted with other memory");
    } else if (entry->memory != nullptr || !entry->ephemeral()) {
      return entry;
    }
  }
  // What is live here is a reservation: the last gateway committed it, and died before it answered.
  const auto memory = MemoryOf(catalog, entry->fabric().fabric_id, draft);
  Edit edit(catalog);
  if (entry->stage == Entry::Stage::kRemoved) return NotFound(entry->name);
  if (entry->memory != nullptr) return entry;
  if (!memory.ok()) {
    if (!entry->live()) edit.Remove(entry);
    return memory.status();
  }
  entry->memory = *memory;
  if (entry->live()) WEFT_RETURN_IF_ERROR(edit.Serve(entry));
  return entry;
}

absl::Status Publish(Catalog& catalog, const EntryPtr& entry, bool retain) {
  std::unique_lock lock(catalog.mutex);
  if (entry->live()) return absl::OkStatus();
  const std::shared_ptr<RegionMemory> memory = entry->memory;
  lock.unlock();
  if (memory == nullptr) return NotFound(entry->name);
  if (retain) {
    // Naming comes after the slow part, as a draft that has a name cannot be presented again.
    WEFT_RETURN_IF_ERROR(SyncRegion(*catalog.pool, *memory));
    WEFT_RETURN_IF_ERROR(memory->GiveName());
    WEFT_RETURN_IF_ERROR(SyncName(*catalog.pool, *memory));
  }
  Edit edit(catalog, retain ? Edit::Scope::kProvisioning : Edit::Scope::kMemory);
  if (entry->live()) return absl::OkStatus();
  if (entry->stage != Entry::Stage::kClaimed) return NotFound(entry->name);
  if (retain) {
    const AttachmentId owner = std::exchange(entry->handles.attachment, 0);
    absl::Status stored = catalog.shared->Change(entry->holding, entry->fabric().fabric_id,
                                                 FootprintOf(*entry, entry->resource));
    if (!stored.ok()) {
      entry->handles.attachment = owner;
      return stored;
    }
    catalog.attachments.at(owner).regions.erase(entry->name);
    entry->handles.memory_id = memory->memory_id();
    entry->handles.fill_id = RandomId();
  }
  DrawKeys(entry->handles);
  WEFT_RETURN_IF_ERROR(edit.Commit(entry));
  MarkAsUnchanged(*catalog.pool, *memory);
  return absl::OkStatus();
}

}  // namespace
}  // namespace resources

using resources::EntryPtr;

absl::StatusOr<OpenedRegion> ResourceManager::HoldDraft(AttachmentId attachment,
                                                        RegionDraft draft) {
  const bool wants_memory = draft.retain && !draft.region.memory.valid();
  WEFT_ASSIGN_OR_RETURN(const EntryPtr entry, resources::Hold(*catalog_, attachment, draft));
  const std::lock_guard lock(catalog_->mutex);
  OpenedRegion opened{.name = resources::Shorten(entry->name)};
  if (wants_memory && !entry->live() && entry->memory != nullptr) {
    WEFT_ASSIGN_OR_RETURN(opened.memory, entry->memory->Share());
  }
  return opened;
}

absl::StatusOr<OpenedRegion> ResourceManager::CommitDraft(AttachmentId attachment,
                                                          RegionDraft draft) {
  if (!draft.region.memory.valid()) return resources::BadField("memory", "present the draft's");
  WEFT_ASSIGN_OR_RETURN(const EntryPtr entry, resources::Hold(*catalog_, attachment, draft));
  WEFT_RETURN_IF_ERROR(resources::Publish(*catalog_, entry, draft.retain));
  const std::lock_guard lock(catalog_->mutex);
  return resources::OpenWith(*entry, Access::kReadWrite);
}

absl::Status ResourceManager::DiscardDraft(AttachmentId attachment, const RegionDraft& draft) {
  resources::Edit edit(*catalog_);
  WEFT_ASSIGN_OR_RETURN(const std::string name,
                        resources::FullNameOf(*catalog_, attachment, draft));
  const EntryPtr entry = resources::Recall(*catalog_, attachment, name, draft);
  if (entry != nullptr && entry->ephemeral()) edit.Remove(entry);
  return absl::OkStatus();
}

}  // namespace weft
