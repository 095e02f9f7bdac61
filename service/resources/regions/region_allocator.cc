#include "service/resources/regions/region_allocator.h"

#include <spdlog/spdlog.h>

#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "service/resources/model/conversions.h"
#include "service/resources/model/errors.h"
#include "service/resources/storage/region_sync.h"

namespace weft::resources {

absl::Status RegionAllocator::CheckRoom(const Entry& region) const {
  return pool_->CheckRoom(region.fabric().fabric_id, region.region().size_bytes(),
                          region.region().retain());
}

absl::Status RegionAllocator::Allocate(const EntryPtr& region) {
  const ClaimGuard guard(editor_, region);
  WEFT_ASSIGN_OR_RETURN(
      std::shared_ptr<RegionMemory> memory,
      RegionMemory::Allocate(pool_, region->fabric().fabric_id, region->region().retain(),
                             region->region().size_bytes()));
  // Were its zeros synced, a power cut that lost what programs write next would leave it ready.
  return CommitUnsynced(region, std::move(memory), /*filled=*/false);
}

absl::Status RegionAllocator::Commit(const EntryPtr& region,
                                     const std::shared_ptr<RegionMemory>& memory) {
  WEFT_RETURN_IF_ERROR(SyncRegion(*pool_, *memory));
  WEFT_RETURN_IF_ERROR(CommitUnsynced(region, memory, /*filled=*/true));
  MarkAsUnchanged(*pool_, *memory);
  return absl::OkStatus();
}

absl::Status RegionAllocator::CommitUnsynced(const EntryPtr& region,
                                             std::shared_ptr<RegionMemory> memory, bool filled) {
  Edit edit(editor_, Edit::Scope::kProvisioning);
  // This tells zeros that somebody wrote from a region that nobody has written.
  if (filled) region->handles.fill_id = RandomId();
  region->handles.memory_id = memory->memory_id();
  DrawKeys(region->handles);
  region->memory = std::move(memory);
  return edit.Commit(region);
}

void RegionAllocator::ReplaceLostMemory(const EntryPtr& region, std::shared_ptr<RegionMemory> lost,
                                        const std::string& cause) {
  v1::Region marked;
  {
    Edit edit(editor_, Edit::Scope::kProvisioning);
    if (!region->live() || region->ephemeral() || region->memory != lost) return;
    edit.DropMemory(*region);
    marked = region->region();
    marked.set_state(v1::Region::STATE_MEMORY_LOST);
    *marked.mutable_memory_lost_time() = WallTime();
    marked.set_generation(marked.generation() + 1);
    // Storing this sets aside what is left of the file.
    edit.ReviseOrApply(region, marked, {}).IgnoreError();
  }
  lost.reset();  // Its share of the budget is needed again.
  spdlog::warn("{} lost its bytes: {}", Describe(region->name), cause);
  const absl::Status status = InstallNewMemory(region, marked.retain(), marked.size_bytes());
  if (!status.ok()) {
    spdlog::error("{} has no memory: {}", Describe(region->name), MessageOf(status));
  }
}

absl::Status RegionAllocator::EnsureMemory(const EntryPtr& region) {
  std::unique_lock lock = editor_.Lock();
  if (!region->live() || region->memory != nullptr || region->ephemeral() || region->awaited) {
    return absl::OkStatus();
  }
  const v1::Region settings = region->region();
  lock.unlock();
  return InstallNewMemory(region, settings.retain(), settings.size_bytes());
}

absl::Status RegionAllocator::InstallNewMemory(const EntryPtr& region, bool retain, uint64_t size) {
  WEFT_ASSIGN_OR_RETURN(const std::shared_ptr<RegionMemory> memory,
                        RegionMemory::Allocate(pool_, region->fabric().fabric_id, retain, size));
  Edit edit(editor_, Edit::Scope::kProvisioning);
  if (!region->live() || region->memory != nullptr) return absl::OkStatus();
  Handles handles{.memory_id = memory->memory_id()};
  DrawKeys(handles);
  WEFT_RETURN_IF_ERROR(edit.Revise(region, region->region(), handles));
  region->memory = memory;
  return edit.Serve(region);
}

}  // namespace weft::resources
