#include "service/resources/regions/refill.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "dataplane/base/check.h"
#include "dataplane/base/executor.h"
#include "service/resources/model/errors.h"
#include "service/resources/regions/regions.h"
#include "service/resources/storage/region_sync.h"

namespace weft::resources {
namespace {

using enum absl::StatusCode;

// What is known of a region at one moment.
struct Sight {
  v1::Region region;
  uint64_t fill_id = 0;
  std::shared_ptr<RegionMemory> memory;

  // An earlier try of this refill stopped part way.
  bool Resumes(const Refill& refill) const {
    return fill_id == refill.fill_id && region.state() == v1::Region::STATE_INCOMPLETE;
  }
};

// Needs the catalog's lock.
Sight SightOf(const Entry& region) {
  return {region.region(), region.handles.fill_id, region.memory};
}

absl::Status HasOwnBytes(const v1::Region& region) {
  return Error(kAlreadyExists, Describe(region.name()), " exists, with bytes of its own");
}

// Programs write through mappings unseen, so only reading tells.
absl::Status CheckBlank(const v1::Region& region, const RegionMemory& memory) {
  const std::vector<std::byte> zeros(std::min<uint64_t>(memory.size(), kMiB));
  std::vector<std::byte> piece;
  for (uint64_t offset = 0; offset < memory.size(); offset += piece.size()) {
    piece.resize(std::min<uint64_t>(zeros.size(), memory.size() - offset));
    WEFT_RETURN_IF_ERROR(memory.Read(offset, piece));
    if (std::memcmp(piece.data(), zeros.data(), piece.size()) != 0) return HasOwnBytes(region);
    this_job::Yield();
  }
  return absl::OkStatus();
}

absl::Status CheckState(const Sight& sight, const Refill& refill) {
  const v1::Region& region = sight.region;
  if (region.ephemeral() || !region.retain() || region.size_bytes() != refill.origin.size_bytes()) {
    return Error(kAlreadyExists, Describe(region.name()),
                 " exists, and is not a retained region of that size");
  }
  const bool is_unwritten = region.state() == v1::Region::STATE_READY && sight.fill_id == 0 &&
                            region.uid() != refill.origin.uid();
  if (is_unwritten && sight.memory != nullptr && sight.memory->IsShared()) {
    return Error(kAlreadyExists, Describe(region.name()),
                 " exists, and a program may be writing it");
  }
  if (is_unwritten || region.state() == v1::Region::STATE_MEMORY_LOST || sight.Resumes(refill)) {
    return absl::OkStatus();
  }
  return HasOwnBytes(region);
}

// Sets `written` even if it fails.
absl::Status Copy(const ByteSource& bytes, const RegionMemory& memory, uint64_t& written) {
  for (std::string piece;;) {
    WEFT_RETURN_IF_ERROR(bytes(piece));
    if (piece.empty()) return absl::OkStatus();
    WEFT_RETURN_IF_ERROR(memory.Write(std::exchange(written, written + piece.size()), piece));
    this_job::Yield();
  }
}

}  // namespace

absl::Status CheckRefill(Catalog& catalog, const EntryPtr& region, const Refill& refill) {
  std::unique_lock lock(catalog.mutex);
  const Sight sight = SightOf(*region);
  lock.unlock();
  WEFT_RETURN_IF_ERROR(CheckState(sight, refill));
  if (sight.memory == nullptr || sight.Resumes(refill)) return absl::OkStatus();
  return CheckBlank(sight.region, *sight.memory);
}

absl::Status RunRefill(Catalog& catalog, const EntryPtr& region, const Refill& refill,
                       const ByteSource& bytes) {
  // Starting a fill disturbs a region's users, so it is not tried on one that has bytes.
  WEFT_RETURN_IF_ERROR(CheckRefill(catalog, region, refill));
  Sight before;
  const auto check = [&](const Entry& entry) {
    before = SightOf(entry);
    return CheckState(before, refill);
  };
  WEFT_ASSIGN_OR_RETURN(const std::shared_ptr<RegionMemory> memory,
                        StartFill(catalog, region, refill.fill_id, Filler::kStream, check));
  absl::Status status =
      before.Resumes(refill) ? absl::OkStatus() : CheckBlank(before.region, *memory);
  uint64_t written = 0;
  if (status.ok()) status = Copy(bytes, *memory, written);
  FillOutcome outcome = written == 0 ? FillOutcome::kUntouched : FillOutcome::kPartial;
  if (status.ok() && refill.origin.state() == v1::Region::STATE_READY)
    outcome = FillOutcome::kWhole;
  // Only a whole fill is synced as it ends, and the caller may now discard its own copy.
  if (status.ok() && outcome == FillOutcome::kPartial) status = SyncRegion(*catalog.pool, *memory);
  status.Update(FinishFill(catalog, region, refill.fill_id, outcome));
  return status;
}

}  // namespace weft::resources
