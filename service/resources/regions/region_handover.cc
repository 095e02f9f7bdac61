#include "service/resources/regions/region_handover.h"

#include <spdlog/spdlog.h>

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "dataplane/base/check.h"
#include "service/resources/catalog/edit.h"
#include "service/resources/model/errors.h"
#include "service/resources/regions/regions.h"
#include "service/resources/storage/parked_memory.h"
#include "service/resources/storage/region_sync.h"

namespace weft::resources {
namespace {

bool IsUnretained(const Entry& region) {
  return region.live() && !region.ephemeral() && !region.region().retain();
}

absl::StatusOr<std::shared_ptr<RegionMemory>> TakeBack(const Catalog& catalog, const Entry& region,
                                                       uint64_t size, int fd) {
  return RegionMemory::TakeBack(catalog.pool, region.fabric().fabric_id, /*retain=*/false, fd,
                                size);
}

absl::Status FetchParked(Catalog& catalog, const ParkedMemory& parked, const EntryPtr& region) {
  const uint64_t size = region->region().size_bytes();
  WEFT_ASSIGN_OR_RETURN(const UniqueFd fd, parked.Fetch(region->handles.write_key, size));
  WEFT_ASSIGN_OR_RETURN(region->memory, TakeBack(catalog, *region, size, fd.get()));
  return Edit(catalog).Serve(region);
}

// False if no program could have its memory.
bool Await(Catalog& catalog, const EntryPtr& region) {
  Edit edit(catalog);
  const std::vector<AttachmentId> programs = catalog.AttachmentsWithin(*region->parent);
  if (programs.empty() || region->region().state() == v1::Region::STATE_MEMORY_LOST) return false;
  region->awaited = AwaitedMemory{region->handles.write_key, {programs.begin(), programs.end()}};
  catalog.awaited_regions.insert(region);
  return edit.Serve(region).ok();
}

}  // namespace

bool CheckRegionsAfterReboot(Catalog& catalog) {
  bool stored = true;
  for (const auto& [name, entry] : catalog.table(Kind::kRegion)) {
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
    Edit edit(catalog, Edit::Scope::kProvisioning);
    if (!edit.Revise(entry, region, handles).ok()) {
      // A gateway with a full disk must still start, so that regions can be deleted.
      stored = false;
      edit.Apply(entry, region, handles).IgnoreError();
    }
    if (IsReadable(region) && entry->memory != nullptr) {
      MarkAsUnchanged(*catalog.pool, *entry->memory);
    }
  }
  return stored;
}

void RecoverUnretainedRegions(Catalog& catalog) {
  const ParkedMemory parked(*catalog.pool, catalog.state_dir, catalog.gateway_id);
  std::vector<std::pair<EntryPtr, std::string>> lost;
  for (const auto& [name, region] : catalog.table(Kind::kRegion)) {
    if (!IsUnretained(*region)) continue;
    const absl::Status fetched = FetchParked(catalog, parked, region);
    if (fetched.ok() || (absl::IsNotFound(fetched) && Await(catalog, region))) continue;
    lost.emplace_back(region, MessageOf(fetched));
  }
  parked.Clear();
  // These come last, as the budget must first hold the bytes that exist.
  for (const auto& [region, cause] : lost) {
    ReplaceLostMemory(catalog, region, region->memory, cause);
  }
}

void OfferMemory(Catalog& catalog, const EntryPtr& region, int fd) {
  std::unique_lock lock(catalog.mutex);
  if (!region->awaited) return;
  const RegionKey key = region->awaited->key;
  const uint64_t size = region->region().size_bytes();
  lock.unlock();
  const absl::StatusOr<std::shared_ptr<RegionMemory>> memory = TakeBack(catalog, *region, size, fd);
  // Only the memory that the last gateway served has this key in its trailer.
  if (!memory.ok() ||
      (*memory)->mapping().At<RegionTrailer>(RegionTrailerOffset(size)).live_key != key) {
    return;
  }
  Edit edit(catalog);
  if (!region->awaited) return;
  region->memory = *memory;
  if (edit.Serve(region).ok()) {
    region->awaited.reset();
  } else {
    region->memory = nullptr;
  }
}

void StopAwaitingMemory(Catalog& catalog, AttachmentId resumed) {
  std::vector<EntryPtr> lost;
  std::unique_lock lock(catalog.mutex);
  std::erase_if(catalog.awaited_regions, [&](const EntryPtr& region) {
    if (!region->awaited) return true;
    std::erase_if(region->awaited->programs, [&](AttachmentId program) {
      return program == resumed || !catalog.attachments.contains(program);
    });
    if (!region->awaited->programs.empty()) return false;
    lost.push_back(region);
    return true;
  });
  lock.unlock();
  for (const EntryPtr& region : lost) {
    ReplaceLostMemory(catalog, region, nullptr,
                      "it is not retained, and no program that mapped it came back");
  }
}

void HandOverRegions(Catalog& catalog) {
  const ParkedMemory parked(*catalog.pool, catalog.state_dir, catalog.gateway_id);
  // These come first, as a gateway that takes too long to stop is killed.
  for (const auto& [name, region] : catalog.table(Kind::kRegion)) {
    if (!IsUnretained(*region) || region->memory == nullptr || region->memory->IsShared()) continue;
    // Whoever still has its pages, such as the receiver of an old message, must not use them.
    region->memory->SetLiveKey(0);
    if (region->region().state() == v1::Region::STATE_MEMORY_LOST) continue;
    if (const absl::Status status = parked.Park(region->handles.write_key, *region->memory);
        !status.ok()) {
      spdlog::error("{} loses its bytes: {}", Describe(name), MessageOf(status));
    }
  }
  if (!catalog.pool->on_disk()) return;
  for (const auto& [name, region] : catalog.table(Kind::kRegion)) {
    const RegionMemory* memory = region->memory.get();
    if (!region->live() || memory == nullptr || !memory->retained() ||
        !IsReadable(region->region()) || !MayHaveChanged(*memory)) {
      continue;
    }
    if (const absl::Status status = SyncRegion(*catalog.pool, *memory); status.ok()) {
      MarkAsUnchanged(*catalog.pool, *memory);
    } else {
      spdlog::warn("{} will not outlast a reboot: {}", Describe(name), MessageOf(status));
    }
  }
}

}  // namespace weft::resources
