// What administrators can do with stored data, in the terms of the gRPC API. Thread-safe.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/v1/storage.pb.h"

namespace weft {

class Provisioner;
class ResourceManager;

namespace resources {

class Catalog;

// Replaces its argument with the next piece of a region's bytes, or with nothing at their end.
using ByteSource = std::function<absl::Status(std::string&)>;

}  // namespace resources

// How the store was found at the start.
struct StoreHealth {
  uint64_t recovered_changes = 0;  // They were missing from resources.db, and are back.
  bool went_back = false;          // Changes are missing for good.
};

class Storage {
 public:
  explicit Storage(ResourceManager& manager);

  StoreHealth health() const;

  // Oldest first.
  std::vector<v1::SetAside> ListSetAside() const;
  absl::StatusOr<v1::Region> RestoreSetAside(const v1::RestoreSetAsideRequest& request);
  absl::StatusOr<v1::SetAside> PurgeSetAside(const v1::PurgeSetAsideRequest& request);

  // How long the bytes of a region that has left the manifests are kept.
  void SetGrace(std::chrono::milliseconds grace);
  // Counts `elapsed` against that. Returns what it has deleted.
  std::vector<v1::SetAside> Expire(std::chrono::milliseconds elapsed);

  // Stops at the first failure of `emit`.
  absl::Status Backup(const std::function<absl::Status(const v1::BackupEntry&)>& emit);
  // Reads `bytes` only if it needs them.
  absl::StatusOr<v1::RestoreResourceResponse> RestoreResource(
      const v1::RestoreResourceRequest::Start& start, const resources::ByteSource& bytes);

 private:
  resources::Catalog& catalog_;
};

}  // namespace weft
