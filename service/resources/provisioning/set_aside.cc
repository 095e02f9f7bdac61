#include "service/resources/provisioning/set_aside.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <span>

#include "dataplane/base/check.h"
#include "google/protobuf/util/time_util.h"
#include "service/resources/model/errors.h"
#include "service/resources/storage/parked_memory.h"
#include "service/resources/storage/region_sync.h"
#include "service/text/quantity.h"
#include "service/text/quote.h"

namespace weft::resources {
namespace {

using enum absl::StatusCode;

bool IsManagedRequest(const std::string& request_id) {
  return request_id.starts_with(kManagedRequestId);
}

// Nobody knows whether the writer of a file with no note had finished.
v1::Region::State StateOf(const RetainedFile& file) {
  const v1::Region::State state = file.note.region().state();
  if (state == v1::Region::STATE_MEMORY_LOST) return state;
  return state == v1::Region::STATE_READY && file.note.reason() != v1::SetAside::REASON_DAMAGED
             ? state
             : v1::Region::STATE_INCOMPLETE;
}

// Once the file is open, its bytes can tell whether a reboot has torn what was not synced.
v1::Region::State StateOf(const MemoryPool& pool, const RetainedFile& file,
                          const RegionMemory& memory) {
  const v1::Region::State state = StateOf(file);
  const bool is_torn = state == v1::Region::STATE_READY && pool.on_disk() &&
                       file.note.boot_id() != BootId() && !IsAsSynced(memory).value_or(false);
  return is_torn ? v1::Region::STATE_INCOMPLETE : state;
}

void LogUnknownFiles(const RetainedFiles& files, const std::string& directory) {
  size_t count = 0;
  uint64_t bytes = 0;
  for (const RetainedFile& file : files.ListSetAside()) {
    if (file.note.reason() != v1::SetAside::REASON_UNKNOWN) continue;
    ++count;
    bytes += file.held_bytes;
  }
  if (count == 0) return;
  spdlog::error(
      "the store does not know {} files in {}, so acknowledged changes may be missing from it. "
      "They hold {}, and are set aside: see `weftctl list set-aside`",
      count, directory, text::FormatApproximateSize(static_cast<double>(bytes)));
}

// The region that a file was. One with no note is kept from the rest of the fabric.
absl::StatusOr<v1::Region> FormerRegion(const RetainedFiles& files, const RetainedFile& file,
                                        uint64_t size) {
  v1::Region region = file.note.region();
  if (!file.note.has_region()) {
    region.set_size_bytes(size != 0 ? size : file.held_bytes);
    WEFT_RETURN_IF_ERROR(files.CheckSize(file, region.size_bytes()));
    region.set_retain(true);
    region.set_fabric_access(v1::ACCESS_NONE);
  } else if (size != 0 && size != region.size_bytes()) {
    return BadField("size_bytes", "the region of this file had ", region.size_bytes(), " bytes");
  }
  region.set_state(StateOf(file));
  region.mutable_labels()->erase("weft/managed-by");  // A region that is recovered is not managed.
  return region;
}

// `id` is a file's id or the name of its region.
absl::StatusOr<RetainedFile> FindSetAside(const RetainedFiles& retained, const std::string& id) {
  if (id.empty()) return BadField("id", "give a file's id, or the name of its region");
  std::vector<RetainedFile> files = retained.ListSetAside();
  std::erase_if(files, [&](const RetainedFile& file) {
    return HexId(file.id) != id && file.note.region().name() != id;
  });
  if (files.empty()) return Error(kNotFound, "nothing is set aside as ", text::Quote(id));
  if (files.size() == 1) return std::move(files.front());
  return Error(kFailedPrecondition, files.size(), " files of ", Describe(id),
               " are set aside: name one by its id");
}

}  // namespace

Tenant SetAsideRegions::TenantOf(const Entry& entry) const {
  const auto lock = editor_.Lock();
  return Tenant::Of(std::get<v1::Fabric>(entry.fabric().resource));
}

// Both stores are older than the notes, and which changes they lack is known only for regions.
absl::Status SetAsideRegions::DistrustStore(const RetainedFiles::Lead& lead) {
  spdlog::error(
      "acknowledged changes are missing from the store, which is older than the region directory. "
      "Tokens and secrets that were replaced since may be back, and so may what was deleted. "
      "Domains with a token or user ids are closed: check each, and its fabric's secret, and then "
      "run `weftctl update domain F/D --closed off`");
  Edit edit(editor_, Edit::Scope::kProvisioning);
  bool stored = true;  // A gateway with a full disk must still start.
  for (const auto& [name, entry] : catalog_.table(Kind::kDomain)) {
    v1::Domain domain = std::get<v1::Domain>(entry->resource);
    if (domain.token().empty() && domain.user_ids().empty()) continue;
    domain.set_closed(true);
    WEFT_ASSIGN_OR_RETURN(const Resource closed, UpdateResource(entry->resource, domain, {}));
    stored &= edit.ReviseOrApply(entry, closed, entry->handles).ok();
  }
  for (v1::Region region : lead.regions) {
    const absl::StatusOr<EntryPtr> entry = catalog_.Find(Kind::kRegion, region.name());
    if (!entry.ok()) continue;
    if (region.state() == v1::Region::STATE_FILLING) region.set_state(v1::Region::STATE_INCOMPLETE);
    Handles handles{.memory_id = (*entry)->handles.memory_id};
    DrawKeys(handles);
    stored &= edit.ReviseOrApply(*entry, region, handles).ok();
  }
  // Without this, the next process does it all again.
  if (stored) store_.SkipTo(lead.sequence).IgnoreError();
  return absl::OkStatus();
}

// A start with another --region-dir, or with none mounted, took a region's bytes for lost. It gets
// them back unless something has happened to it since.
void SetAsideRegions::ReturnMislaidFile(const RetainedFile& file) {
  const v1::Region& former = file.note.region();
  if (file.forgotten || file.note.reason() != v1::SetAside::REASON_UNKNOWN) return;
  Edit edit(editor_, Edit::Scope::kProvisioning);
  const auto row = catalog_.table(Kind::kRegion).find(former.name());
  if (row == catalog_.table(Kind::kRegion).end()) return;
  const EntryPtr entry = row->second;
  v1::Region region = entry->region();
  if (region.uid() != former.uid() || region.state() != v1::Region::STATE_MEMORY_LOST ||
      former.state() == v1::Region::STATE_MEMORY_LOST || entry->handles.fill_id != 0 ||
      region.generation() > former.generation() + 1) {
    return;
  }
  const auto memory = RegionMemory::Reopen(allocator_.pool(), 0, file.id, region.size_bytes());
  if (!memory.ok()) return;
  region.set_state(StateOf(*allocator_.pool(), file, **memory));
  Handles handles{.memory_id = file.id};
  DrawKeys(handles);
  if (edit.Revise(entry, region, handles).ok()) {
    spdlog::info("{} has its file again", Describe(entry->name));
  }
}

absl::Status SetAsideRegions::AccountForFiles() {
  if (files_.lead().sequence != 0) WEFT_RETURN_IF_ERROR(DistrustStore(files_.lead()));
  for (const RetainedFile& file : files_.ListSetAside()) ReturnMislaidFile(file);
  LogUnknownFiles(files_, allocator_.pool()->directory());
  return absl::OkStatus();
}

std::optional<RetainedFile> SetAsideRegions::FindDeclaredBytes(const Entry& region) const {
  if (!region.region().retain() || !IsManagedRequest(region.request_id)) return std::nullopt;
  const Tenant tenant = TenantOf(region);
  std::optional<RetainedFile> newest;
  for (RetainedFile& file : files_.ListSetAside()) {
    const v1::Region& former = file.note.region();
    // Any other unknown file may have been superseded by bytes that the store did know.
    const bool was_current = file.note.reason() == v1::SetAside::REASON_UNDECLARED ||
                             (file.note.reason() == v1::SetAside::REASON_UNKNOWN && file.forgotten);
    if (was_current && former.name() == region.name && IsManagedRequest(file.note.request_id()) &&
        former.size_bytes() == region.region().size_bytes() && Tenant::Of(file.note).Is(tenant) &&
        (!newest || newest->note.region().create_time() < former.create_time())) {
      newest = std::move(file);
    }
  }
  return newest;
}

absl::Status SetAsideRegions::CommitWithFile(const EntryPtr& region, const RetainedFile& file) {
  const uint64_t size = region->region().size_bytes();
  WEFT_ASSIGN_OR_RETURN(const std::shared_ptr<void> reservation, files_.Reserve(file.id, size));
  WEFT_ASSIGN_OR_RETURN(
      std::shared_ptr<RegionMemory> memory,
      RegionMemory::Reopen(allocator_.pool(), region->fabric().fabric_id, file.id, size));
  const v1::Region::State state = StateOf(*allocator_.pool(), file, *memory);
  {
    const auto lock = editor_.Lock();
    auto& settings = std::get<v1::Region>(region->resource);
    settings.set_state(state);
    settings.set_generation(std::max(settings.generation(), file.note.region().generation()));
  }
  WEFT_RETURN_IF_ERROR(allocator_.Commit(region, memory));
  spdlog::info("{} has the bytes that were set aside as {}", Describe(region->name),
               HexId(file.id));
  return absl::OkStatus();
}

absl::StatusOr<EntryPtr> SetAsideRegions::MakeRegionOf(const std::string& name,
                                                       const v1::Region& former,
                                                       const RetainedFile& file,
                                                       bool validate_only) {
  WEFT_ASSIGN_OR_RETURN(Resource made, MakeResource(name, former));
  std::get<v1::Region>(made).set_state(former.state());
  auto entry = std::make_shared<Entry>(std::move(made));
  WEFT_RETURN_IF_ERROR(Edit(editor_).Claim(entry));
  const ClaimGuard guard(editor_, entry);
  if (!validate_only) WEFT_RETURN_IF_ERROR(CommitWithFile(entry, file));
  return entry;
}

void SetAsideRegions::ReturnRegionsTo(const EntryPtr& domain) {
  const Tenant tenant = TenantOf(*domain);
  std::vector<RetainedFile> files = files_.ListSetAside();
  // Of two with one name, the newer takes it.
  std::ranges::sort(files, [](const RetainedFile& one, const RetainedFile& other) {
    return other.note.region().create_time() < one.note.region().create_time();
  });
  for (const RetainedFile& file : files) {
    const v1::Region& former = file.note.region();
    if (file.note.reason() != v1::SetAside::REASON_UNDECLARED ||
        ParentName(former.name()) != domain->name || IsManagedRequest(file.note.request_id()) ||
        !Tenant::Of(file.note).Is(tenant)) {
      continue;
    }
    const auto made = MakeRegionOf(former.name(), former, file, /*validate_only=*/false);
    if (made.ok()) continue;
    spdlog::warn("{} stays set aside as {}: {}", Describe(former.name()), HexId(file.id),
                 MessageOf(made.status()));
  }
}

// The region has memory of its own already, so the bytes are copied.
absl::Status SetAsideRegions::RefillFromFile(const EntryPtr& region, Refill refill,
                                             const RetainedFile& file) {
  const uint64_t size = refill.origin.size_bytes();
  WEFT_ASSIGN_OR_RETURN(std::shared_ptr<void> reservation, files_.Reserve(file.id, size));
  WEFT_ASSIGN_OR_RETURN(const std::shared_ptr<RegionMemory> source,
                        RegionMemory::Reopen(allocator_.pool(), 0, file.id, size));
  refill.origin.set_state(StateOf(*allocator_.pool(), file, *source));
  uint64_t offset = 0;
  WEFT_RETURN_IF_ERROR(streams_.RunRefill(region, refill, [&](std::string& piece) {
    piece.resize(std::min<uint64_t>(kMiB, size - offset));
    return source->Read(std::exchange(offset, offset + piece.size()),
                        std::as_writable_bytes(std::span(piece)));
  }));
  reservation.reset();
  files_.Purge(file.id).IgnoreError();  // It stays listed, which loses nothing.
  return absl::OkStatus();
}

absl::StatusOr<v1::Region> SetAsideRegions::Restore(const v1::RestoreSetAsideRequest& request) {
  WEFT_ASSIGN_OR_RETURN(const RetainedFile file, FindSetAside(files_, request.id()));
  WEFT_ASSIGN_OR_RETURN(const v1::Region former, FormerRegion(files_, file, request.size_bytes()));
  const std::string& name = request.name().empty() ? former.name() : request.name();
  if (name.empty()) return BadField("name", "the file has no note: name the region to make of it");
  WEFT_RETURN_IF_ERROR(CheckName("name", Kind::kRegion, name));
  std::unique_lock lock = editor_.Lock();
  const absl::StatusOr<EntryPtr> domain = catalog_.Find(Kind::kDomain, ParentName(name));
  absl::StatusOr<EntryPtr> region = catalog_.Find(Kind::kRegion, name);
  lock.unlock();
  if (!domain.ok()) {
    return Error(kNotFound, domain.status().message(), ": create it, or name another region");
  }
  if (request.name().empty() && !Tenant::Of(file.note).Is(TenantOf(**domain))) {
    return Error(kFailedPrecondition, Describe((*domain)->fabric().name),
                 " was made again without the secret that it had, so it may be another tenant's: "
                 "name the region to make, even if it is ",
                 Shorten(name).ToString());
  }
  if (!region.ok()) {
    region = MakeRegionOf(name, former, file, request.validate_only());
    WEFT_RETURN_IF_ERROR(region.status());
  } else {
    const Refill refill{former, file.id};
    const absl::Status status = request.validate_only() ? streams_.CheckRefill(*region, refill)
                                                        : RefillFromFile(*region, refill, file);
    if (absl::IsAlreadyExists(status)) {
      return Error(kAlreadyExists, status.message(), ": name another region");
    }
    if (!status.ok()) return status;
  }
  lock.lock();
  v1::Region shown = (*region)->region();
  if (request.validate_only()) shown.set_state(former.state());
  return shown;
}

std::vector<v1::SetAside> SetAsideRegions::List() const {
  std::vector<v1::SetAside> shown;
  for (const RetainedFile& file : files_.ListSetAside()) {
    shown.push_back(files_.Describe(file));
  }
  std::ranges::stable_sort(shown, [](const v1::SetAside& one, const v1::SetAside& other) {
    return one.set_aside_time() < other.set_aside_time();
  });
  return shown;
}

absl::StatusOr<v1::SetAside> SetAsideRegions::Purge(const v1::PurgeSetAsideRequest& request) {
  WEFT_ASSIGN_OR_RETURN(const RetainedFile file, FindSetAside(files_, request.id()));
  if (!request.validate_only()) WEFT_RETURN_IF_ERROR(files_.Purge(file.id));
  return files_.Describe(file);
}

std::vector<v1::SetAside> SetAsideRegions::Expire(std::chrono::milliseconds elapsed) {
  // Manifests that cannot be applied may declare these very regions.
  if (const auto lock = editor_.Lock(); management_.has_faults()) return {};
  std::vector<v1::SetAside> expired;
  for (const RetainedFile& file : files_.Age(elapsed)) {
    expired.push_back(files_.Describe(file));
  }
  return expired;
}

}  // namespace weft::resources
