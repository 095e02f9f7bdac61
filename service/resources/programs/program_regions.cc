#include "service/resources/programs/program_regions.h"

#include "dataplane/base/check.h"
#include "service/resources/model/conversions.h"
#include "service/resources/model/errors.h"
#include "service/resources/regions/region_handover.h"

namespace weft::resources {
namespace {

// Gives a region that is reserved the memory that its program has brought back.
absl::Status ResumeRegion(Edit& edit, const EntryPtr& region,
                          const std::shared_ptr<RegionMemory>& memory) {
  if (region->memory != nullptr) {
    return absl::AlreadyExistsError(Describe(region->name) + " has already been resumed");
  }
  if (region->region().size_bytes() != memory->size()) {
    return BadField("size", Describe(region->name), " was reserved with ",
                    region->region().size_bytes(), " bytes");
  }
  region->memory = memory;
  absl::Status served = edit.Serve(region);
  if (!served.ok()) region->memory = nullptr;
  return served;
}

}  // namespace

absl::StatusOr<EntryPtr> ProgramRegions::FindOwnedRegion(AttachmentId attachment,
                                                         RegionKey write_key) const {
  EntryPtr found = served_.FindRegion(write_key);
  if (found == nullptr || !found->ephemeral() || found->handles.attachment != attachment ||
      found->handles.write_key != write_key) {
    return absl::NotFoundError("the region was closed or deleted");
  }
  return found;
}

absl::StatusOr<OpenedRegion> ProgramRegions::CreateRegion(AttachmentId attachment,
                                                          ClientRegion region) {
  WEFT_RETURN_IF_ERROR(CheckRegionSize(region.size));
  WEFT_ASSIGN_OR_RETURN(const auto memory,
                        RegionMemory::Adopt(std::move(region.memory), region.size));
  Edit edit(editor_);
  EntryPtr entry;
  if (region.resume_key != 0) {
    WEFT_ASSIGN_OR_RETURN(entry, FindOwnedRegion(attachment, region.resume_key));
    WEFT_RETURN_IF_ERROR(ResumeRegion(edit, entry, memory));
  } else {
    v1::Region wanted;
    wanted.set_size_bytes(region.size);
    WEFT_RETURN_IF_ERROR(SetTraits({region.domain_access, region.fabric_access}, wanted));
    WEFT_ASSIGN_OR_RETURN(entry, edit.ClaimEphemeral(attachment, region.id, wanted));
    DrawKeys(entry->handles);
    entry->memory = memory;
    WEFT_RETURN_IF_ERROR(edit.Commit(entry));
  }
  return OpenWith(*entry, Access::kReadWrite);
}

absl::Status ProgramRegions::CloseRegion(AttachmentId attachment, RegionKey write_key) {
  Edit edit(editor_);
  WEFT_ASSIGN_OR_RETURN(const EntryPtr region, FindOwnedRegion(attachment, write_key));
  edit.Remove(region);
  return absl::OkStatus();
}

absl::StatusOr<OpenedRegion> ProgramRegions::OpenRegion(AttachmentId attachment,
                                                        std::string_view name) {
  const auto lock = editor_.Lock();
  WEFT_ASSIGN_OR_RETURN(const ShortName found, attachments_.NameWithin(attachment, name));
  WEFT_ASSIGN_OR_RETURN(const EntryPtr region, catalog_.FindChecked(Kind::kRegion, found));
  WEFT_RETURN_IF_ERROR(
      management_.CheckWithinReach(*attachments_.at(attachment).domain, region->kind(), found));
  const bool same_domain = region->parent == attachments_.at(attachment).domain;
  WEFT_ASSIGN_OR_RETURN(OpenedRegion opened, OpenByPolicy(*region, same_domain));
  if (same_domain && opened.access == Access::kReadWrite) {
    WEFT_ASSIGN_OR_RETURN(opened.memory, region->memory->Share());
  }
  return opened;
}

absl::Status ProgramRegions::ResumeMapping(AttachmentId attachment, std::string_view name,
                                           RegionKey key, int memory) {
  std::unique_lock lock = editor_.Lock();
  WEFT_ASSIGN_OR_RETURN(const ShortName found, attachments_.NameWithin(attachment, name));
  WEFT_ASSIGN_OR_RETURN(const EntryPtr region, catalog_.FindChecked(Kind::kRegion, found));
  if (region->parent != attachments_.at(attachment).domain) {
    return NotFound(region->name);
  }
  lock.unlock();
  handover_.PresentMemory(region, memory);
  lock.lock();
  // A program's own region may have yet to be presented, and then its key must do.
  const bool same_memory =
      region->memory != nullptr ? region->memory->IsSameFile(memory) : region->ephemeral();
  if (same_memory && key == region->handles.write_key) return absl::OkStatus();
  return absl::NotFoundError(Describe(region->name) + " was replaced, or its keys have changed");
}

}  // namespace weft::resources
