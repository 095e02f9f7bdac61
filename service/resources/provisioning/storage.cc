#include "service/resources/provisioning/storage.h"

#include <algorithm>

#include "dataplane/base/check.h"
#include "google/protobuf/util/time_util.h"
#include "service/resources/provisioning/backup.h"
#include "service/resources/provisioning/provisioner.h"
#include "service/resources/provisioning/set_aside.h"

namespace weft {

using resources::RetainedFile;

Storage::Storage(ResourceManager& manager) : catalog_(Provisioner(manager).catalog_) {}

StoreHealth Storage::health() const {
  return {catalog_.store->recovered_changes(), catalog_.files->lead().sequence != 0};
}

std::vector<v1::SetAside> Storage::ListSetAside() const {
  std::vector<v1::SetAside> shown;
  for (const RetainedFile& file : catalog_.files->ListSetAside()) {
    shown.push_back(catalog_.files->Describe(file));
  }
  std::ranges::stable_sort(shown, [](const v1::SetAside& one, const v1::SetAside& other) {
    return one.set_aside_time() < other.set_aside_time();
  });
  return shown;
}

absl::StatusOr<v1::Region> Storage::RestoreSetAside(const v1::RestoreSetAsideRequest& request) {
  return resources::RestoreSetAside(catalog_, request);
}

absl::StatusOr<v1::SetAside> Storage::PurgeSetAside(const v1::PurgeSetAsideRequest& request) {
  WEFT_ASSIGN_OR_RETURN(const RetainedFile file, resources::FindSetAside(catalog_, request.id()));
  if (!request.validate_only()) WEFT_RETURN_IF_ERROR(catalog_.files->Purge(file.id));
  return catalog_.files->Describe(file);
}

void Storage::SetGrace(std::chrono::milliseconds grace) { catalog_.files->SetGrace(grace); }

std::vector<v1::SetAside> Storage::Expire(std::chrono::milliseconds elapsed) {
  // Manifests that cannot be applied may declare these very regions.
  if (const std::lock_guard lock(catalog_.mutex); !catalog_.manifest_faults.empty()) return {};
  std::vector<v1::SetAside> expired;
  for (const RetainedFile& file : catalog_.files->Age(elapsed)) {
    expired.push_back(catalog_.files->Describe(file));
  }
  return expired;
}

absl::Status Storage::Backup(const resources::BackupSink& emit) {
  return resources::WriteBackup(catalog_, emit);
}

absl::StatusOr<v1::RestoreResourceResponse> Storage::RestoreResource(
    const v1::RestoreResourceRequest::Start& start, const resources::ByteSource& bytes) {
  return resources::RestoreFromBackup(catalog_, start, bytes);
}

}  // namespace weft
