#include "service/resources/regions.h"

#include <spdlog/spdlog.h>

#include "dataplane/base/check.h"
#include "service/resources/conversions.h"
#include "service/resources/edit.h"
#include "service/resources/errors.h"

namespace weft::resources {
namespace {

using enum absl::StatusCode;

v1::Region WithState(const Entry& entry, v1::Region::State state) {
  v1::Region region = entry.region();
  region.set_state(state);
  return region;
}

// Only a retained region's state and keys mean anything to the next process, or a client's.
absl::Status ChangeRegion(Edit& edit, const EntryPtr& region, const v1::Region& changed,
                          const Handles& handles) {
  return changed.retain() || region->ephemeral() ? edit.Revise(region, changed, handles)
                                                 : edit.Apply(region, changed, handles);
}

absl::Status InstallNewMemory(Catalog& catalog, const EntryPtr& region, bool retain,
                              uint64_t size) {
  WEFT_ASSIGN_OR_RETURN(
      const std::shared_ptr<RegionMemory> memory,
      RegionMemory::Allocate(catalog.pool, region->fabric().fabric_id, retain, size));
  Edit edit(catalog, Edit::Scope::kProvisioning);
  if (!region->live()) return absl::OkStatus();
  Handles handles{.memory_id = memory->memory_id()};
  DrawKeys(handles);
  WEFT_RETURN_IF_ERROR(ChangeRegion(edit, region, region->region(), handles));
  region->memory = memory;
  return edit.Serve(region);
}

}  // namespace

absl::Status CommitRegion(Catalog& catalog, const EntryPtr& region,
                          std::shared_ptr<RegionMemory> memory) {
  Edit edit(catalog, Edit::Scope::kProvisioning);
  region->handles.memory_id = memory->memory_id();
  DrawKeys(region->handles);
  region->memory = std::move(memory);
  return edit.Commit(region);
}

absl::Status AllocateRegion(Catalog& catalog, const EntryPtr& region) {
  const ClaimGuard guard(catalog, region);
  WEFT_ASSIGN_OR_RETURN(
      std::shared_ptr<RegionMemory> memory,
      RegionMemory::Allocate(catalog.pool, region->fabric().fabric_id, region->region().retain(),
                             region->region().size_bytes()));
  return CommitRegion(catalog, region, std::move(memory));
}

void ReplaceLostMemory(Catalog& catalog, const EntryPtr& region, std::shared_ptr<RegionMemory> lost,
                       const std::string& cause) {
  v1::Region marked;
  {
    Edit edit(catalog, Edit::Scope::kProvisioning);
    if (!region->live() || region->ephemeral() || region->memory != lost) return;
    edit.DropMemory(*region);
    marked = WithState(*region, v1::Region::STATE_MEMORY_LOST);
    *marked.mutable_memory_lost_time() = WallTime();
    // Storing this sets aside what is left of the file.
    if (!ChangeRegion(edit, region, marked, {}).ok()) edit.Apply(region, marked, {}).IgnoreError();
  }
  lost.reset();  // Its share of the budget is needed again.
  if (marked.retain()) spdlog::warn("{} lost its bytes: {}", Describe(region->name), cause);
  const absl::Status status =
      InstallNewMemory(catalog, region, marked.retain(), marked.size_bytes());
  if (!status.ok()) {
    spdlog::error("{} has no memory: {}", Describe(region->name), MessageOf(status));
  }
}

absl::StatusOr<std::shared_ptr<RegionMemory>> StartFill(Catalog& catalog, const EntryPtr& region,
                                                        uint64_t fill_id, bool exclusive) {
  Edit edit(catalog, Edit::Scope::kProvisioning);
  if (!region->live()) return NotFound(region->name);
  WEFT_RETURN_IF_ERROR(CheckHasMemory(*region));
  Handles handles = region->handles;
  Fill fill{.earlier_state = region->region().state(), .exclusive = exclusive};
  if (fill.earlier_state == v1::Region::STATE_FILLING) {
    if (handles.fill_id == fill_id) return region->memory;
    // A program's region cannot have its keys changed under it.
    if (region->fill.exclusive || region->ephemeral()) {
      return Error(kFailedPrecondition, Describe(region->name),
                   " is being filled by another call: wait for that to end");
    }
    DrawKeys(handles);
    fill.earlier_state = v1::Region::STATE_INCOMPLETE;
  }
  handles.fill_id = fill_id;
  WEFT_RETURN_IF_ERROR(
      ChangeRegion(edit, region, WithState(*region, v1::Region::STATE_FILLING), handles));
  region->fill = fill;
  return region->memory;
}

absl::Status FinishFill(Catalog& catalog, const EntryPtr& region, uint64_t fill_id,
                        FillOutcome outcome) {
  Edit edit(catalog, Edit::Scope::kProvisioning);
  if (!region->live()) return NotFound(region->name);
  if (fill_id == 0 || region->handles.fill_id != fill_id) {
    return Error(kAborted, Describe(region->name),
                 " was taken over by another writer, or lost its memory");
  }
  const v1::Region::State current = region->region().state();
  // A transfer from another node goes on across our restart, which left the region incomplete.
  const bool outlived_restart =
      current == v1::Region::STATE_INCOMPLETE && outcome == FillOutcome::kWhole;
  if (current != v1::Region::STATE_FILLING && !outlived_restart) return absl::OkStatus();
  if (outcome == FillOutcome::kUntouched && region->fill.made_region) return edit.Delete(region);

  v1::Region::State state = v1::Region::STATE_INCOMPLETE;
  if (outcome == FillOutcome::kWhole) state = v1::Region::STATE_READY;
  if (outcome == FillOutcome::kUntouched) state = region->fill.earlier_state;
  const Handles handles = region->handles;
  absl::Status status = ChangeRegion(edit, region, WithState(*region, state), handles);
  if (!status.ok()) {
    // The store still says that it is filling, which the next process reads as incomplete.
    edit.Apply(region, WithState(*region, v1::Region::STATE_INCOMPLETE), handles).IgnoreError();
  }
  return status;
}

absl::Status CheckHasMemory(const Entry& region) {
  if (region.memory != nullptr) return absl::OkStatus();
  if (region.ephemeral()) {
    return Error(kAborted, "the owner of ", Describe(region.name), " has yet to re-attach");
  }
  return Error(kDataLoss, Describe(region.name),
               " lost its memory and there was no room for more: delete it and create it again");
}

absl::Status CheckWhole(const Entry& region) {
  const std::string subject = Describe(region.name);
  switch (region.region().state()) {
    case v1::Region::STATE_READY:
      return absl::OkStatus();
    case v1::Region::STATE_FILLING:
      return Error(kDataLoss, subject, " is still being filled: wait until it is ready");
    case v1::Region::STATE_MEMORY_LOST:
      return Error(kDataLoss, subject, " lost its memory and is empty: write all of it again");
    default:
      return Error(kDataLoss, subject, " is incomplete because a write or a transfer stopped ",
                   "part way, or the machine rebooted: write all of it again");
  }
}

}  // namespace weft::resources
