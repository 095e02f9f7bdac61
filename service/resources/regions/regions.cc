#include "service/resources/regions/regions.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <vector>

#include "dataplane/base/check.h"
#include "dataplane/base/executor.h"
#include "dataplane/base/random.h"
#include "service/resources/catalog/edit.h"
#include "service/resources/model/conversions.h"
#include "service/resources/model/errors.h"
#include "service/resources/storage/region_sync.h"

namespace weft::resources {
namespace {

using enum absl::StatusCode;

v1::Region WithState(const Entry& entry, v1::Region::State state) {
  v1::Region region = entry.region();
  region.set_state(state);
  return region;
}

absl::Status InstallNewMemory(Catalog& catalog, const EntryPtr& region, bool retain,
                              uint64_t size) {
  WEFT_ASSIGN_OR_RETURN(
      const std::shared_ptr<RegionMemory> memory,
      RegionMemory::Allocate(catalog.pool, region->fabric().fabric_id, retain, size));
  Edit edit(catalog, Edit::Scope::kProvisioning);
  if (!region->live() || region->memory != nullptr) return absl::OkStatus();
  Handles handles{.memory_id = memory->memory_id()};
  DrawKeys(handles);
  WEFT_RETURN_IF_ERROR(edit.Revise(region, region->region(), handles));
  region->memory = memory;
  return edit.Serve(region);
}

// A region that lost its memory when there was no room for more gets some when it is filled.
absl::Status EnsureMemory(Catalog& catalog, const EntryPtr& region) {
  std::unique_lock lock(catalog.mutex);
  if (!region->live() || region->memory != nullptr || region->ephemeral() || region->awaited) {
    return absl::OkStatus();
  }
  const v1::Region settings = region->region();
  lock.unlock();
  return InstallNewMemory(catalog, region, settings.retain(), settings.size_bytes());
}

// Does nothing unless the fill is still to finish.
absl::Status SyncFill(Catalog& catalog, const Entry& region, uint64_t fill_id) {
  std::unique_lock lock(catalog.mutex);
  const std::shared_ptr<RegionMemory> memory = region.memory;
  if (memory == nullptr || region.handles.fill_id != fill_id || IsReadable(region.region())) {
    return absl::OkStatus();
  }
  const std::shared_ptr<const bool> at_work = region.fill ? region.fill->at_work : nullptr;
  lock.unlock();
  return SyncRegion(*catalog.pool, *memory);
}

void MarkIncomplete(Edit& edit, const EntryPtr& region) {
  // The store still says that it is filling, which the next process reads as incomplete.
  edit.Apply(region, WithState(*region, v1::Region::STATE_INCOMPLETE), Handles(region->handles))
      .IgnoreError();
}

bool IsFilledByPeer(const Entry& region) {
  return region.live() && region.region().state() == v1::Region::STATE_FILLING && region.fill &&
         region.fill->last_sign_of_life;
}

// Also takes note of what shows that the peer lives.
bool HasFallenSilent(const Catalog& catalog, Entry& region, Instant now) {
  if (!region.fill || !region.fill->last_sign_of_life || !IsFilledByPeer(region)) return false;
  Instant& last_sign = *region.fill->last_sign_of_life;
  if ((region.signs != nullptr && region.signs->written.exchange(false)) ||
      region.fill->at_work.use_count() > 1) {
    last_sign = now;
  }
  return now - last_sign >= catalog.DescribeFabric(region.fabric()).peer_timeout;
}

absl::Status CommitUnsynced(Catalog& catalog, const EntryPtr& region,
                            std::shared_ptr<RegionMemory> memory, bool filled) {
  Edit edit(catalog, Edit::Scope::kProvisioning);
  // This tells zeros that somebody wrote from a region that nobody has written.
  if (filled) region->handles.fill_id = RandomId();
  region->handles.memory_id = memory->memory_id();
  DrawKeys(region->handles);
  region->memory = std::move(memory);
  return edit.Commit(region);
}

}  // namespace

absl::Status CommitRegion(Catalog& catalog, const EntryPtr& region,
                          const std::shared_ptr<RegionMemory>& memory) {
  WEFT_RETURN_IF_ERROR(SyncRegion(*catalog.pool, *memory));
  WEFT_RETURN_IF_ERROR(CommitUnsynced(catalog, region, memory, /*filled=*/true));
  MarkAsUnchanged(*catalog.pool, *memory);
  return absl::OkStatus();
}

absl::Status AllocateRegion(Catalog& catalog, const EntryPtr& region) {
  const ClaimGuard guard(catalog, region);
  WEFT_ASSIGN_OR_RETURN(
      std::shared_ptr<RegionMemory> memory,
      RegionMemory::Allocate(catalog.pool, region->fabric().fabric_id, region->region().retain(),
                             region->region().size_bytes()));
  // Were its zeros synced, a power cut that lost what programs write next would leave it ready.
  return CommitUnsynced(catalog, region, std::move(memory), /*filled=*/false);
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
    marked.set_generation(marked.generation() + 1);
    // Storing this sets aside what is left of the file.
    if (!edit.Revise(region, marked, {}).ok()) edit.Apply(region, marked, {}).IgnoreError();
  }
  lost.reset();  // Its share of the budget is needed again.
  spdlog::warn("{} lost its bytes: {}", Describe(region->name), cause);
  const absl::Status status =
      InstallNewMemory(catalog, region, marked.retain(), marked.size_bytes());
  if (!status.ok()) {
    spdlog::error("{} has no memory: {}", Describe(region->name), MessageOf(status));
  }
}

absl::StatusOr<std::shared_ptr<RegionMemory>> StartFill(
    Catalog& catalog, const EntryPtr& region, uint64_t fill_id, Filler filler,
    const std::function<absl::Status(const Entry&)>& check) {
  WEFT_RETURN_IF_ERROR(EnsureMemory(catalog, region));
  Edit edit(catalog, Edit::Scope::kProvisioning);
  if (!region->live()) return NotFound(region->name);
  WEFT_RETURN_IF_ERROR(CheckHasMemory(*region));
  if (check) WEFT_RETURN_IF_ERROR(check(*region));
  Handles handles = region->handles;
  Fill fill{.earlier_state = region->region().state()};
  if (fill.earlier_state == v1::Region::STATE_FILLING) {
    if (handles.fill_id == fill_id) return region->memory;
    // A program's region cannot have its keys changed under it.
    if ((region->fill && region->fill->exclusive) || region->ephemeral()) {
      return Error(kFailedPrecondition, Describe(region->name),
                   " is being filled by another call: wait for that to end");
    }
    // Devices may be reading into it for the earlier fill, and only this waits for them.
    DrawKeys(handles);
    fill.earlier_state = v1::Region::STATE_INCOMPLETE;
  }
  handles.fill_id = fill_id;
  v1::Region filling = WithState(*region, v1::Region::STATE_FILLING);
  filling.set_generation(filling.generation() + 1);
  WEFT_RETURN_IF_ERROR(edit.Revise(region, filling, handles));
  NoteFill(catalog, region, fill, filler);
  return region->memory;
}

void NoteFill(Catalog& catalog, const EntryPtr& region, Fill fill, Filler filler) {
  fill.exclusive = filler == Filler::kStream;
  if (filler == Filler::kPeer) {
    fill.last_sign_of_life = Now();
    catalog.filled_by_peers.insert(region);
  }
  region->fill = std::move(fill);
}

absl::Status FinishFill(Catalog& catalog, const EntryPtr& region, uint64_t fill_id,
                        FillOutcome outcome, bool new_keys) {
  const bool whole = outcome == FillOutcome::kWhole;
  absl::Status status = whole ? SyncFill(catalog, *region, fill_id) : absl::OkStatus();
  Edit edit(catalog, Edit::Scope::kProvisioning);
  if (!region->live()) return NotFound(region->name);
  if (fill_id == 0 || region->handles.fill_id != fill_id) {
    return Error(kAborted, Describe(region->name),
                 " was taken over by another writer, or lost its memory");
  }
  const v1::Region::State current = region->region().state();
  // A transfer from another node may go on after our restart or its own silence.
  const bool came_back = current == v1::Region::STATE_INCOMPLETE && whole;
  if (current != v1::Region::STATE_FILLING && !came_back) return absl::OkStatus();

  v1::Region::State state = whole ? v1::Region::STATE_READY : v1::Region::STATE_INCOMPLETE;
  if (outcome == FillOutcome::kUntouched && region->fill) {
    if (region->fill->made_region) return edit.Delete(region);
    state = region->fill->earlier_state;
  }
  Handles handles = region->handles;
  const std::string request_id = region->request_id;
  if (whole && request_id.starts_with(kUnfinishedCopy)) {
    region->request_id.clear();
    // The peer that made it holds a key that its access may not allow.
    new_keys |= region->region().fabric_access() != v1::ACCESS_READ_WRITE;
  }
  if (new_keys && !region->ephemeral()) DrawKeys(handles);
  if (status.ok()) status = edit.Revise(region, WithState(*region, state), handles);
  if (!status.ok()) {
    region->request_id = request_id;
    MarkIncomplete(edit, region);
  } else if (whole && region->memory != nullptr) {
    MarkAsUnchanged(*catalog.pool, *region->memory);
  }
  return status;
}

void EndSilentFills(Catalog& catalog, Instant now) {
  std::vector<EntryPtr> silent;
  {
    const std::lock_guard lock(catalog.mutex);
    std::erase_if(catalog.filled_by_peers, [](const EntryPtr& it) { return !IsFilledByPeer(*it); });
    for (const EntryPtr& region : catalog.filled_by_peers) {
      if (HasFallenSilent(catalog, *region, now)) silent.push_back(region);
    }
  }
  for (const EntryPtr& region : silent) {
    Edit edit(catalog, Edit::Scope::kProvisioning);
    if (!HasFallenSilent(catalog, *region, now)) continue;
    spdlog::warn(
        "{} is incomplete: the gateway that was filling it has sent nothing for the "
        "fabric's peer_timeout",
        Describe(region->name));
    MarkIncomplete(edit, region);
  }
}

absl::Status ResetRegion(Catalog& catalog, const EntryPtr& region, bool force) {
  const auto check = [force](const Entry& entry) {
    const v1::Region::State state = entry.region().state();
    if (force || state == v1::Region::STATE_INCOMPLETE || state == v1::Region::STATE_MEMORY_LOST) {
      return absl::OkStatus();
    }
    return Error(kFailedPrecondition, Describe(entry.name),
                 state == v1::Region::STATE_READY ? " is ready" : " is being filled",
                 ": use force to discard its bytes anyway");
  };
  if (force) {
    std::unique_lock lock(catalog.mutex);
    const bool awaited = region->awaited.has_value();
    lock.unlock();
    if (awaited) ReplaceLostMemory(catalog, region, nullptr, "it was reset before they came back");
  }
  const uint64_t fill_id = RandomId();
  WEFT_ASSIGN_OR_RETURN(const std::shared_ptr<RegionMemory> memory,
                        StartFill(catalog, region, fill_id, Filler::kStream, check));
  const std::string zeros(std::min(kMiB, memory->size()), '\0');
  for (uint64_t offset = 0; offset < memory->size(); offset += zeros.size()) {
    absl::Status written =
        memory->Write(offset, std::string_view{zeros}.substr(0, memory->size() - offset));
    this_job::Yield();
    if (written.ok()) continue;
    FinishFill(catalog, region, fill_id, FillOutcome::kPartial).IgnoreError();
    if (absl::IsDataLoss(written)) ReplaceLostMemory(catalog, region, memory, MessageOf(written));
    return written;
  }
  return FinishFill(catalog, region, fill_id, FillOutcome::kWhole, /*new_keys=*/true);
}

OpenedRegion OpenWith(const Entry& region, Access access) {
  return {.name = Shorten(region.name),
          .fabric = region.fabric().fabric_id,
          .key = access == Access::kReadWrite ? region.handles.write_key : region.handles.read_key,
          .size = region.region().size_bytes(),
          .access = access,
          .generation = region.region().generation(),
          .traits = TraitsOf(region.region())};
}

absl::Status CheckHasMemory(const Entry& region) {
  if (region.memory != nullptr) return absl::OkStatus();
  if (region.ephemeral()) {
    return Error(kAborted, "the owner of ", Describe(region.name), " has yet to re-attach");
  }
  if (region.awaited) {
    return Error(kAborted, "a program that may hold the memory of ", Describe(region.name),
                 " has yet to re-attach");
  }
  return Error(kDataLoss, Describe(region.name),
               " lost its memory and there was no room for more: make room, and then write all of "
               "it again or reset it");
}

absl::Status CheckWhole(const Entry& region) {
  const std::string subject = Describe(region.name);
  constexpr char kAdvice[] =
      ": write all of it again, or make it zeros with `weftctl reset region`";
  switch (region.region().state()) {
    case v1::Region::STATE_READY:
      return absl::OkStatus();
    case v1::Region::STATE_FILLING:
      return Error(kDataLoss, subject, " is still being filled: wait until it is ready");
    case v1::Region::STATE_MEMORY_LOST:
      return Error(kDataLoss, subject, " lost its memory and is empty", kAdvice);
    default:
      return Error(kDataLoss, subject, " is incomplete because a write or a transfer stopped ",
                   "part way, or the machine rebooted before it was synced", kAdvice);
  }
}

}  // namespace weft::resources
