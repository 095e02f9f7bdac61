// How files that were set aside become regions again. Call these with no lock held.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "service/resources/catalog/catalog.h"
#include "service/resources/storage/retained_files.h"

namespace weft::resources {

// At the start, after the records are read and before the regions get their memory. Corrects the
// records by what the notes know, and logs what is set aside.
absl::Status AccountForFiles(Catalog& catalog, const ResourceOptions& options,
                             const std::vector<Record>& records);

// The bytes that a claimed region had when the manifests last declared it for the same tenant.
std::optional<RetainedFile> FindDeclaredBytes(const Catalog& catalog, const Entry& region);
// Commits a claimed region with that file as its memory.
absl::Status CommitWithFile(Catalog& catalog, const EntryPtr& region, const RetainedFile& file);
// Brings back the regions that were made through the API, and went with their tenant's domain.
void ReturnRegionsTo(Catalog& catalog, const EntryPtr& domain);

// `id` is as in the API.
absl::StatusOr<RetainedFile> FindSetAside(const Catalog& catalog, const std::string& id);
absl::StatusOr<v1::Region> RestoreSetAside(Catalog& catalog,
                                           const v1::RestoreSetAsideRequest& request);

}  // namespace weft::resources
