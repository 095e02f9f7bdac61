// The gateway's side of backing up and restoring. Call these with no lock held.
#pragma once

#include <functional>

#include "service/resources/catalog/catalog.h"
#include "service/resources/provisioning/storage.h"

namespace weft::resources {

using BackupSink = std::function<absl::Status(const v1::BackupEntry&)>;

absl::Status WriteBackup(Catalog& catalog, const BackupSink& emit);

absl::StatusOr<v1::RestoreResourceResponse> RestoreFromBackup(
    Catalog& catalog, const v1::RestoreResourceRequest::Start& start, const ByteSource& bytes);

}  // namespace weft::resources
