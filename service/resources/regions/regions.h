// The life of a region's bytes: allocated, filled, lost. Call these with no lock held.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "service/resources/catalog/catalog.h"

namespace weft::resources {

// Gives a claimed region its filled memory and its keys, syncs it and commits it.
absl::Status CommitRegion(Catalog& catalog, const EntryPtr& region,
                          const std::shared_ptr<RegionMemory>& memory);
// Allocates a claimed region's memory and commits it. On failure it is removed.
absl::Status AllocateRegion(Catalog& catalog, const EntryPtr& region);

// Marks a live region as having lost its bytes, and gives it zeroed memory and new keys if there is
// room. Does nothing if its memory is no longer `lost`, which may be null.
void ReplaceLostMemory(Catalog& catalog, const EntryPtr& region, std::shared_ptr<RegionMemory> lost,
                       const std::string& cause);

// Begins the request id of a region that a peer has made and that has never been whole. Peers may
// fill such a region whatever its access. No call of the API can give this, as it is not UTF-8.
inline constexpr char kUnfinishedCopy[] = "\xff/unfinished-copy-";

enum class Filler : uint8_t { kStream, kTransfer, kPeer };

// Marks a region as filling, in a new generation, and returns its memory. `check` runs under the
// catalog's lock, and may refuse.
absl::StatusOr<std::shared_ptr<RegionMemory>> StartFill(
    Catalog& catalog, const EntryPtr& region, uint64_t fill_id, Filler filler,
    const std::function<absl::Status(const Entry&)>& check = nullptr);
// A whole region is synced first, which may take long.
absl::Status FinishFill(Catalog& catalog, const EntryPtr& region, uint64_t fill_id,
                        FillOutcome outcome, bool new_keys = false);
// Marks as incomplete what peers were filling and have left alone for their fabric's timeout. Such
// a fill can still finish, unless another has begun.
void EndSilentFills(Catalog& catalog, Instant now);
// Makes a region all zeros and ready. Without `force`, only if it is incomplete or lost.
absl::Status ResetRegion(Catalog& catalog, const EntryPtr& region, bool force);

// These need the catalog's lock.

// Notes how the fill that the region's handles name began.
void NoteFill(Catalog& catalog, const EntryPtr& region, Fill fill, Filler filler);
OpenedRegion OpenWith(const Entry& region, Access access);
// Fails, saying why, if the region is only reserved or could not be given memory.
absl::Status CheckHasMemory(const Entry& region);
// DATA_LOSS, saying why, unless the region is ready.
absl::Status CheckWhole(const Entry& region);

}  // namespace weft::resources
