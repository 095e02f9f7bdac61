#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <set>

#include "absl/status/statusor.h"
#include "service/resources/catalog/edit.h"
#include "service/resources/regions/region_allocator.h"

namespace weft::resources {

// Begins the request id of a region that a peer has made and that has never been whole. Peers may
// fill such a region whatever its access. No call of the API can give this, as it is not UTF-8.
inline constexpr char kUnfinishedCopy[] = "\xff/unfinished-copy-";

enum class Filler : uint8_t { kStream, kTransfer, kPeer };

// Lets one writer at a time fill a region, so that nobody reads half of two versions, and watches
// for peers that stop part way.
class RegionFills {
 public:
  RegionFills(Editor& editor, const ServedResources& served, RegionAllocator& allocator)
      : editor_(editor), served_(served), allocator_(allocator) {}

  // Marks a region as filling, in a new generation, and returns its memory. `check` runs under the
  // editor's lock, and may refuse.
  absl::StatusOr<std::shared_ptr<RegionMemory>> Start(
      const EntryPtr& region, uint64_t fill_id, Filler filler,
      const std::function<absl::Status(const Entry&)>& check = nullptr);
  // Notes how the fill that the region's handles name began. The caller holds the editor's lock.
  void Note(const EntryPtr& region, Fill fill, Filler filler);
  // A whole region is synced first, which may take long.
  absl::Status Finish(const EntryPtr& region, uint64_t fill_id, FillOutcome outcome,
                      bool new_keys = false);
  // Marks as incomplete what peers were filling and have left alone for their fabric's timeout.
  // Such a fill can still finish, unless another has begun.
  void EndSilent(Instant now);

 private:
  absl::Status SyncFill(const Entry& region, uint64_t fill_id);
  bool HasFallenSilent(Entry& region, Instant now) const;

  Editor& editor_;
  const ServedResources& served_;
  RegionAllocator& allocator_;
  // The editor's lock guards this. It may hold regions that have moved on, until EndSilent looks.
  std::set<EntryPtr> filled_by_peers_;
};

}  // namespace weft::resources
