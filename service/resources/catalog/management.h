// What follows from a resource's being managed: made from the manifests, and kept as they declare.
// The caller of each function holds the catalog's mutex.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "service/resources/catalog/edit.h"

namespace weft::resources {

// False on a gateway that follows no manifests, whoever made the resource.
bool IsManaged(const Catalog& catalog, const Entry& entry);

// Whether it, or what holds it, has left the manifests and waits to be deleted.
bool IsRemoved(const Catalog& catalog, const Entry& entry);

// Sets the output fields that tell of the two.
void ShowManagement(const Catalog& catalog, const Entry& entry, Resource& shown);

// Each refuses a call of the API that the manifests would undo.
absl::Status CheckMayChange(const Catalog& catalog, const Entry& entry);
absl::Status CheckMayDelete(const Catalog& catalog, const Entry& entry);

// Revises a managed entry, and gives the change effect even if the disk or the fabric's share is
// full: it may take access away, and the next process makes it again from the manifests.
absl::Status Impose(Edit& edit, const EntryPtr& entry, const Resource& resource,
                    const Handles& handles);

// PERMISSION_DENIED if the resource of this name, or what would hold it, is removed.
absl::Status CheckNotRemoved(const Catalog& catalog, Kind kind, std::string_view name);
// The same for an attached program. Those of a removed domain go on as they were until they end.
absl::Status CheckWithinReach(const Catalog& catalog, AttachmentId attachment, Kind kind,
                              const ShortName& name);

// Fails if a fault in the manifests may be why this domain does not admit a program.
absl::Status CheckApplied(const Catalog& catalog, const std::string& domain);

}  // namespace weft::resources
