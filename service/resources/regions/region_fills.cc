#include "service/resources/regions/region_fills.h"

#include <spdlog/spdlog.h>

#include "dataplane/base/check.h"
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

void MarkIncomplete(Edit& edit, const EntryPtr& region) {
  // The store still says that it is filling, which the next process reads as incomplete.
  edit.Apply(region, WithState(*region, v1::Region::STATE_INCOMPLETE), Handles(region->handles))
      .IgnoreError();
}

bool IsFilledByPeer(const Entry& region) {
  return region.live() && region.region().state() == v1::Region::STATE_FILLING && region.fill &&
         region.fill->last_sign_of_life;
}

}  // namespace

absl::StatusOr<std::shared_ptr<RegionMemory>> RegionFills::Start(
    const EntryPtr& region, uint64_t fill_id, Filler filler,
    const std::function<absl::Status(const Entry&)>& check) {
  WEFT_RETURN_IF_ERROR(allocator_.EnsureMemory(region));
  Edit edit(editor_, Edit::Scope::kProvisioning);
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
  Note(region, fill, filler);
  return region->memory;
}

void RegionFills::Note(const EntryPtr& region, Fill fill, Filler filler) {
  fill.exclusive = filler == Filler::kStream;
  if (filler == Filler::kPeer) {
    fill.last_sign_of_life = Now();
    filled_by_peers_.insert(region);
  }
  region->fill = std::move(fill);
}

// Does nothing unless the fill is still to finish.
absl::Status RegionFills::SyncFill(const Entry& region, uint64_t fill_id) {
  std::unique_lock lock = editor_.Lock();
  const std::shared_ptr<RegionMemory> memory = region.memory;
  if (memory == nullptr || region.handles.fill_id != fill_id || IsReadable(region.region())) {
    return absl::OkStatus();
  }
  const std::shared_ptr<const bool> at_work = region.fill ? region.fill->at_work : nullptr;
  lock.unlock();
  return SyncRegion(*allocator_.pool(), *memory);
}

absl::Status RegionFills::Finish(const EntryPtr& region, uint64_t fill_id, FillOutcome outcome,
                                 bool new_keys) {
  const bool whole = outcome == FillOutcome::kWhole;
  absl::Status status = whole ? SyncFill(*region, fill_id) : absl::OkStatus();
  Edit edit(editor_, Edit::Scope::kProvisioning);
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
    MarkAsUnchanged(*allocator_.pool(), *region->memory);
  }
  return status;
}

// Also takes note of what shows that the peer lives.
bool RegionFills::HasFallenSilent(Entry& region, Instant now) const {
  if (!region.fill || !region.fill->last_sign_of_life || !IsFilledByPeer(region)) return false;
  Instant& last_sign = *region.fill->last_sign_of_life;
  if ((region.signs != nullptr && region.signs->written.exchange(false)) ||
      region.fill->at_work.use_count() > 1) {
    last_sign = now;
  }
  return now - last_sign >= served_.DescribeFabric(region.fabric()).peer_timeout;
}

void RegionFills::EndSilent(Instant now) {
  std::vector<EntryPtr> silent;
  {
    const auto lock = editor_.Lock();
    std::erase_if(filled_by_peers_, [](const EntryPtr& it) { return !IsFilledByPeer(*it); });
    for (const EntryPtr& region : filled_by_peers_) {
      if (HasFallenSilent(*region, now)) silent.push_back(region);
    }
  }
  for (const EntryPtr& region : silent) {
    Edit edit(editor_, Edit::Scope::kProvisioning);
    if (!HasFallenSilent(*region, now)) continue;
    spdlog::warn(
        "{} is incomplete: the gateway that was filling it has sent nothing for the "
        "fabric's peer_timeout",
        Describe(region->name));
    MarkIncomplete(edit, region);
  }
}

}  // namespace weft::resources
