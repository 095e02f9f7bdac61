#include "service/resources/regions/region_handover.h"

#include <spdlog/spdlog.h>

#include "dataplane/base/check.h"
#include "service/resources/model/errors.h"
#include "service/resources/storage/region_sync.h"

namespace weft::resources {
namespace {

bool IsUnretained(const Entry& region) {
  return region.live() && !region.ephemeral() && !region.region().retain();
}

}  // namespace

absl::Status RegionHandover::ReopenRetained() {
  std::vector<std::pair<EntryPtr, std::string>> lost;
  for (const auto& [name, region] : catalog_.table(Kind::kRegion)) {
    if (!region->region().retain()) continue;
    absl::StatusOr<std::shared_ptr<RegionMemory>> memory =
        RegionMemory::Reopen(allocator_.pool(), region->fabric().fabric_id,
                             region->handles.memory_id, region->region().size_bytes());
    if (absl::IsDataLoss(memory.status())) {
      lost.emplace_back(region, memory.status().message());
      continue;
    }
    // The bytes may well be there still, so starting without them would destroy them.
    if (!memory.ok()) {
      return Error(memory.status().code(), Describe(name), ": ", memory.status().message());
    }
    region->memory = *std::move(memory);
    WEFT_RETURN_IF_ERROR(Edit(editor_).Serve(region));
  }
  for (const auto& [region, cause] : lost) allocator_.ReplaceLostMemory(region, nullptr, cause);
  return absl::OkStatus();
}

bool RegionHandover::CheckAfterReboot() {
  bool stored = true;
  for (const auto& [name, entry] : catalog_.table(Kind::kRegion)) {
    v1::Region region = entry->region();
    if (!region.retain() || region.state() == v1::Region::STATE_MEMORY_LOST) continue;
    if (region.state() == v1::Region::STATE_READY && entry->memory != nullptr) {
      if (const absl::StatusOr<bool> same = IsAsSynced(*entry->memory); !same.value_or(false)) {
        spdlog::warn(
            "{} is incomplete after a reboot: {}", Describe(name),
            same.ok() ? "its bytes are not those that were last synced" : MessageOf(same.status()));
        region.set_state(v1::Region::STATE_INCOMPLETE);
      }
    }
    // Even a ready one may lack later writes, so those who made them must open it again.
    region.set_generation(region.generation() + 1);
    Handles handles{.memory_id = entry->handles.memory_id};
    DrawKeys(handles);
    Edit edit(editor_, Edit::Scope::kProvisioning);
    // A gateway with a full disk must still start, so that regions can be deleted.
    stored &= edit.ReviseOrApply(entry, region, handles).ok();
    if (IsReadable(region) && entry->memory != nullptr) {
      MarkAsUnchanged(*allocator_.pool(), *entry->memory);
    }
  }
  return stored;
}

absl::StatusOr<std::shared_ptr<RegionMemory>> RegionHandover::TakeBack(const Entry& region,
                                                                       uint64_t size,
                                                                       int fd) const {
  return RegionMemory::TakeBack(allocator_.pool(), region.fabric().fabric_id, /*retain=*/false, fd,
                                size);
}

absl::Status RegionHandover::FetchParked(const EntryPtr& region) {
  const uint64_t size = region->region().size_bytes();
  WEFT_ASSIGN_OR_RETURN(const UniqueFd fd, parked_.Fetch(region->handles.write_key, size));
  WEFT_ASSIGN_OR_RETURN(region->memory, TakeBack(*region, size, fd.get()));
  return Edit(editor_).Serve(region);
}

// False if no program could have its memory.
bool RegionHandover::Await(const EntryPtr& region) {
  Edit edit(editor_);
  const std::vector<AttachmentId> programs = attachments_.Within(*region->parent);
  if (programs.empty() || region->region().state() == v1::Region::STATE_MEMORY_LOST) return false;
  region->awaited = AwaitedMemory{region->handles.write_key, {programs.begin(), programs.end()}};
  awaited_regions_.insert(region);
  return edit.Serve(region).ok();
}

void RegionHandover::RecoverUnretained() {
  std::vector<std::pair<EntryPtr, std::string>> lost;
  for (const auto& [name, region] : catalog_.table(Kind::kRegion)) {
    if (!IsUnretained(*region)) continue;
    const absl::Status fetched = FetchParked(region);
    if (fetched.ok() || (absl::IsNotFound(fetched) && Await(region))) continue;
    lost.emplace_back(region, MessageOf(fetched));
  }
  parked_.Clear();
  // These come last, as the budget must first hold the bytes that exist.
  for (const auto& [region, cause] : lost) {
    allocator_.ReplaceLostMemory(region, region->memory, cause);
  }
}

void RegionHandover::PresentMemory(const EntryPtr& region, int fd) {
  std::unique_lock lock = editor_.Lock();
  if (!region->awaited) return;
  const RegionKey key = region->awaited->key;
  const uint64_t size = region->region().size_bytes();
  lock.unlock();
  const absl::StatusOr<std::shared_ptr<RegionMemory>> memory = TakeBack(*region, size, fd);
  // Only the memory that the last gateway served has this key in its trailer.
  if (!memory.ok() ||
      (*memory)->mapping().At<RegionTrailer>(RegionTrailerOffset(size)).live_key != key) {
    return;
  }
  Edit edit(editor_);
  if (!region->awaited) return;
  region->memory = *memory;
  if (edit.Serve(region).ok()) {
    region->awaited.reset();
  } else {
    region->memory = nullptr;
  }
}

void RegionHandover::StopAwaiting(AttachmentId resumed) {
  std::vector<EntryPtr> lost;
  std::unique_lock lock = editor_.Lock();
  std::erase_if(awaited_regions_, [&](const EntryPtr& region) {
    if (!region->awaited) return true;
    std::erase_if(region->awaited->programs, [&](AttachmentId program) {
      return program == resumed || !attachments_.contains(program);
    });
    if (!region->awaited->programs.empty()) return false;
    lost.push_back(region);
    return true;
  });
  lock.unlock();
  for (const EntryPtr& region : lost) {
    allocator_.ReplaceLostMemory(region, nullptr,
                                 "it is not retained, and no program that mapped it came back");
  }
}

void RegionHandover::HandOver() {
  // These come first, as a gateway that takes too long to stop is killed.
  for (const auto& [name, region] : catalog_.table(Kind::kRegion)) {
    if (!IsUnretained(*region) || region->memory == nullptr || region->memory->IsShared()) continue;
    // Whoever still has its pages, such as the receiver of an old message, must not use them.
    region->memory->SetLiveKey(0);
    if (region->region().state() == v1::Region::STATE_MEMORY_LOST) continue;
    if (const absl::Status status = parked_.Park(region->handles.write_key, *region->memory);
        !status.ok()) {
      spdlog::error("{} loses its bytes: {}", Describe(name), MessageOf(status));
    }
  }
  if (!allocator_.pool()->on_disk()) return;
  for (const auto& [name, region] : catalog_.table(Kind::kRegion)) {
    const RegionMemory* memory = region->memory.get();
    if (!region->live() || memory == nullptr || !memory->retained() ||
        !IsReadable(region->region()) || !MayHaveChanged(*memory)) {
      continue;
    }
    if (const absl::Status status = SyncRegion(*allocator_.pool(), *memory); status.ok()) {
      MarkAsUnchanged(*allocator_.pool(), *memory);
    } else {
      spdlog::warn("{} will not outlast a reboot: {}", Describe(name), MessageOf(status));
    }
  }
}

}  // namespace weft::resources
