#pragma once

#include <functional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "service/resources/catalog/edit.h"
#include "service/resources/regions/region_allocator.h"
#include "service/resources/regions/region_streams.h"
#include "service/resources/storage/retained_files.h"
#include "weft/v1/storage.pb.h"

namespace weft::resources {

using BackupSink = std::function<absl::Status(const v1::BackupEntry&)>;

// The gateway's side of backing up and restoring.
class Backups {
 public:
  using Start = v1::RestoreResourceRequest::Start;
  using Response = v1::RestoreResourceResponse;

  Backups(std::string gateway_id, bool dev, Editor& editor, const Catalog& catalog,
          const RetainedFiles& files, RegionAllocator& allocator, RegionStreams& streams)
      : gateway_id_(std::move(gateway_id)),
        dev_(dev),
        editor_(editor),
        catalog_(catalog),
        files_(files),
        allocator_(allocator),
        streams_(streams) {}

  // Stops at the first failure of `emit`.
  absl::Status Write(const BackupSink& emit);
  // Restores one resource, and reads `bytes` only if it needs them.
  absl::StatusOr<Response> Restore(const Start& start, const ByteSource& bytes);

 private:
  absl::Status SendRegion(const Entry& entry, const v1::BackupEntry& stored,
                          const BackupSink& emit);
  absl::Status CheckTenant(const Start& start) const;
  absl::StatusOr<Response> RestoreExisting(const EntryPtr& entry, const Resource& former,
                                           const Start& start, const ByteSource& bytes);
  absl::StatusOr<EntryPtr> Remake(const Resource& former, const Start& start,
                                  std::string& detail) const;
  absl::Status RestoreMissing(const EntryPtr& entry, const Start& start, const ByteSource& bytes);

  const std::string gateway_id_;
  const bool dev_;
  Editor& editor_;
  const Catalog& catalog_;
  const RetainedFiles& files_;
  RegionAllocator& allocator_;
  RegionStreams& streams_;
};

}  // namespace weft::resources
