// The life of a region's bytes: allocated, filled, lost. Call these with no lock held.
#pragma once

#include <memory>
#include <string>

#include "service/resources/catalog.h"

namespace weft::resources {

// Gives a claimed region its memory and keys, and commits it.
absl::Status CommitRegion(Catalog& catalog, const EntryPtr& region,
                          std::shared_ptr<RegionMemory> memory);
// Allocates a claimed region's memory and commits it. On failure it is removed.
absl::Status AllocateRegion(Catalog& catalog, const EntryPtr& region);

// Marks a live region as having lost its bytes, and gives it zeroed memory and new keys if there is
// room. Does nothing if its memory is no longer `lost`, which may be null.
void ReplaceLostMemory(Catalog& catalog, const EntryPtr& region, std::shared_ptr<RegionMemory> lost,
                       const std::string& cause);

// Marks a region as filling, and returns its memory.
absl::StatusOr<std::shared_ptr<RegionMemory>> StartFill(Catalog& catalog, const EntryPtr& region,
                                                        uint64_t fill_id, bool exclusive);
absl::Status FinishFill(Catalog& catalog, const EntryPtr& region, uint64_t fill_id,
                        FillOutcome outcome);

// These two need the catalog's lock.

// Fails, saying why, if the region is only reserved or could not be given memory.
absl::Status CheckHasMemory(const Entry& region);
// DATA_LOSS, saying why, unless the region is ready.
absl::Status CheckWhole(const Entry& region);

}  // namespace weft::resources
