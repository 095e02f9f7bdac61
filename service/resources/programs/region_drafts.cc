#include "service/resources/programs/region_drafts.h"

#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "service/resources/catalog/edit.h"
#include "service/resources/model/conversions.h"
#include "service/resources/model/errors.h"
#include "service/resources/storage/region_sync.h"

namespace weft::resources {
namespace {

using enum absl::StatusCode;

std::string RequestIdOf(const RegionDraft& draft) { return "draft-" + HexId(draft.number); }

absl::StatusOr<std::shared_ptr<RegionMemory>> MemoryOf(const std::shared_ptr<MemoryPool>& pool,
                                                       FabricId fabric, RegionDraft& draft) {
  ClientRegion& request = draft.region;
  if (!draft.retain) return RegionMemory::Adopt(std::move(request.memory), request.size);
  if (!request.memory.valid()) {
    return RegionMemory::AllocateNameless(pool, fabric, request.size);
  }
  return RegionMemory::TakeBack(pool, fabric, /*retain=*/true, request.memory.get(), request.size);
}

}  // namespace

absl::StatusOr<std::string> RegionDrafts::FullNameOf(AttachmentId owner,
                                                     const RegionDraft& draft) const {
  // A retry must arrive at the same name.
  const std::string id = draft.region.id.empty() ? "r-" + HexId(draft.number) : draft.region.id;
  WEFT_RETURN_IF_ERROR(CheckId("name", id));
  WEFT_ASSIGN_OR_RETURN(const ShortName name, attachments_.NameWithin(owner, id));
  return FullName(Kind::kRegion, name);
}

// The draft or the region that an earlier call made of it, or null.
EntryPtr RegionDrafts::Recall(AttachmentId owner, const std::string& name,
                              const RegionDraft& draft) const {
  const auto found = catalog_.table(Kind::kRegion).find(name);
  if (found == catalog_.table(Kind::kRegion).end()) return nullptr;
  const Entry& entry = *found->second;
  const bool ours = entry.handles.attachment == owner || (entry.live() && !entry.ephemeral());
  return ours && entry.request_id == RequestIdOf(draft) ? found->second : nullptr;
}

absl::StatusOr<EntryPtr> RegionDrafts::ClaimDraft(Edit& edit, AttachmentId owner,
                                                  const std::string& name,
                                                  const RegionDraft& draft) const {
  const ClientRegion& request = draft.region;
  if (request.size == 0) return BadField("size", "a region needs at least 1 byte");
  if (const Entry& domain = *attachments_.at(owner).domain; draft.retain && domain.ephemeral()) {
    return Error(kFailedPrecondition, Describe(domain.name),
                 " is temporary, so it retains nothing");
  }
  v1::Region wanted;
  wanted.set_size_bytes(request.size);
  wanted.set_retain(draft.retain);
  WEFT_RETURN_IF_ERROR(SetTraits({request.domain_access, request.fabric_access}, wanted));
  WEFT_ASSIGN_OR_RETURN(Resource made, MakeResource(name, wanted));
  std::get<v1::Region>(made).set_ephemeral(!draft.retain);
  auto entry = std::make_shared<Entry>(std::move(made));
  entry->request_id = RequestIdOf(draft);
  entry->handles.attachment = owner;
  WEFT_RETURN_IF_ERROR(edit.Claim(entry));
  return entry;
}

// Returns the draft's entry, with its memory. It is live if the draft has been committed.
absl::StatusOr<EntryPtr> RegionDrafts::Hold(AttachmentId owner, RegionDraft& draft) {
  EntryPtr entry;
  {
    Edit edit(editor_);
    WEFT_ASSIGN_OR_RETURN(const std::string name, FullNameOf(owner, draft));
    entry = Recall(owner, name, draft);
    if (entry == nullptr) {
      WEFT_ASSIGN_OR_RETURN(entry, ClaimDraft(edit, owner, name, draft));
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
  const auto memory = MemoryOf(pool_, entry->fabric().fabric_id, draft);
  Edit edit(editor_);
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

absl::Status RegionDrafts::Publish(const EntryPtr& entry, bool retain) {
  std::unique_lock lock = editor_.Lock();
  if (entry->live()) return absl::OkStatus();
  const std::shared_ptr<RegionMemory> memory = entry->memory;
  lock.unlock();
  if (memory == nullptr) return NotFound(entry->name);
  if (retain) {
    // Naming comes after the slow part, as a draft that has a name cannot be presented again.
    WEFT_RETURN_IF_ERROR(SyncRegion(*pool_, *memory));
    WEFT_RETURN_IF_ERROR(memory->GiveName());
    WEFT_RETURN_IF_ERROR(SyncName(*pool_, *memory));
  }
  Edit edit(editor_, retain ? Edit::Scope::kProvisioning : Edit::Scope::kMemory);
  if (entry->live()) return absl::OkStatus();
  if (entry->stage != Entry::Stage::kClaimed) return NotFound(entry->name);
  if (retain) {
    WEFT_RETURN_IF_ERROR(edit.Disown(*entry));
    entry->handles.memory_id = memory->memory_id();
    entry->handles.fill_id = RandomId();
  }
  DrawKeys(entry->handles);
  WEFT_RETURN_IF_ERROR(edit.Commit(entry));
  MarkAsUnchanged(*pool_, *memory);
  return absl::OkStatus();
}

absl::StatusOr<OpenedRegion> RegionDrafts::HoldDraft(AttachmentId attachment, RegionDraft draft) {
  const bool wants_memory = draft.retain && !draft.region.memory.valid();
  WEFT_ASSIGN_OR_RETURN(const EntryPtr entry, Hold(attachment, draft));
  const auto lock = editor_.Lock();
  OpenedRegion opened{.name = Shorten(entry->name)};
  if (wants_memory && !entry->live() && entry->memory != nullptr) {
    WEFT_ASSIGN_OR_RETURN(opened.memory, entry->memory->Share());
  }
  return opened;
}

absl::StatusOr<OpenedRegion> RegionDrafts::CommitDraft(AttachmentId attachment, RegionDraft draft) {
  if (!draft.region.memory.valid()) return BadField("memory", "present the draft's");
  WEFT_ASSIGN_OR_RETURN(const EntryPtr entry, Hold(attachment, draft));
  WEFT_RETURN_IF_ERROR(Publish(entry, draft.retain));
  const auto lock = editor_.Lock();
  return OpenWith(*entry, Access::kReadWrite);
}

absl::Status RegionDrafts::DiscardDraft(AttachmentId attachment, const RegionDraft& draft) {
  Edit edit(editor_);
  WEFT_ASSIGN_OR_RETURN(const std::string name, FullNameOf(attachment, draft));
  const EntryPtr entry = Recall(attachment, name, draft);
  if (entry != nullptr && entry->ephemeral()) edit.Remove(entry);
  return absl::OkStatus();
}

}  // namespace weft::resources
