#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "service/resources/model/resource_types.h"

namespace weft::resources {

class Catalog;
class Editor;
class RegionAllocator;
class RegionFills;
class ServedResources;

// Regions by name, as peers and transfers read and fill them. The caller has checked that a peer
// belongs to the fabric of the name that it gives. No result carries a descriptor.
class RegionAccess {
 public:
  RegionAccess(Editor& editor, const Catalog& catalog, const ServedResources& served,
               RegionAllocator& allocator, RegionFills& fills)
      : editor_(editor), catalog_(catalog), served_(served), allocator_(allocator), fills_(fills) {}

  // Opens a region for a peer's program, or as a transfer's source.
  absl::StatusOr<OpenedRegion> OpenRegion(const ShortName& name, Requester requester) const;
  // Makes a retained region if there is none, which may take long, and marks it as filling. Safe to
  // repeat with one `fill_id`. Another id takes the region over, since the earlier transfer's
  // gateway may have died. Writes must name the generation that this returns.
  absl::StatusOr<OpenedRegion> BeginFill(const ShortName& name, const FillRequest& request,
                                         Requester requester);
  // Safe to repeat. ABORTED if another fill took over.
  absl::Status EndFill(const ShortName& name, uint64_t fill_id, FillOutcome outcome);
  // Maps a region, whole or not. NOT_FOUND unless `key` is the region's; DATA_LOSS if it is lost.
  absl::StatusOr<RegionView> ViewRegion(const ShortName& name, RegionKey key) const;
  // Touching the region that has this key raised SIGBUS. It comes back empty, with new keys.
  void ReportRegionFaulted(RegionKey key);

 private:
  Editor& editor_;
  const Catalog& catalog_;
  const ServedResources& served_;
  RegionAllocator& allocator_;
  RegionFills& fills_;
};

}  // namespace weft::resources
