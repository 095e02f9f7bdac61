#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "service/resources/catalog/edit.h"
#include "service/resources/regions/region_allocator.h"
#include "service/resources/regions/region_streams.h"
#include "service/resources/storage/mirrored_store.h"
#include "service/resources/storage/retained_files.h"
#include "weft/v1/storage.pb.h"

namespace weft::resources {

// How the store was found at the start.
struct StoreHealth {
  uint64_t recovered_changes = 0;  // They were missing from resources.db, and are back.
  bool went_back = false;          // Changes are missing for good.
};

// Shows the retained files that no region owns, and makes regions of them again.
class SetAsideRegions {
 public:
  SetAsideRegions(Editor& editor, const Catalog& catalog, const Management& management,
                  MirroredStore& store, RetainedFiles& files, RegionAllocator& allocator,
                  RegionStreams& streams)
      : editor_(editor),
        catalog_(catalog),
        management_(management),
        store_(store),
        files_(files),
        allocator_(allocator),
        streams_(streams) {}

  // Corrects the records by what the notes know, and logs what is set aside. It runs at the start,
  // before the regions get their memory.
  absl::Status AccountForFiles();
  StoreHealth health() const { return {store_.recovered_changes(), files_.lead().sequence != 0}; }

  // The oldest file comes first.
  std::vector<v1::SetAside> List() const;
  absl::StatusOr<v1::Region> Restore(const v1::RestoreSetAsideRequest& request);
  absl::StatusOr<v1::SetAside> Purge(const v1::PurgeSetAsideRequest& request);
  // Sets for how long the bytes of a region that has left the manifests are kept.
  void SetGrace(std::chrono::milliseconds grace) { files_.SetGrace(grace); }
  // Counts `elapsed` against that time. Returns the files that it has deleted.
  std::vector<v1::SetAside> Expire(std::chrono::milliseconds elapsed);

  // The bytes that a claimed region had when the manifests last declared it for the same tenant.
  std::optional<RetainedFile> FindDeclaredBytes(const Entry& region) const;
  // Commits a claimed region with that file as its memory.
  absl::Status CommitWithFile(const EntryPtr& region, const RetainedFile& file);
  // Brings back the regions that were made through the API, and went with their tenant's domain.
  void ReturnRegionsTo(const EntryPtr& domain);

 private:
  Tenant TenantOf(const Entry& entry) const;
  absl::Status DistrustStore(const RetainedFiles::Lead& lead);
  void ReturnMislaidFile(const RetainedFile& file);
  absl::StatusOr<EntryPtr> MakeRegionOf(const std::string& name, const v1::Region& former,
                                        const RetainedFile& file, bool validate_only);
  absl::Status RefillFromFile(const EntryPtr& region, Refill refill, const RetainedFile& file);

  Editor& editor_;
  const Catalog& catalog_;
  const Management& management_;
  MirroredStore& store_;
  RetainedFiles& files_;
  RegionAllocator& allocator_;
  RegionStreams& streams_;
};

}  // namespace weft::resources
