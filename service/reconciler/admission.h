// Decides who may get into a fabric, as its manifests say. Nothing here waits for the rest of the
// manifests to be right, or to fit.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "service/reconciler/managed_resources.h"
#include "service/reconciler/revision.h"

namespace weft::reconciler {

// A gateway that has just started may have missed the fabric's removal. This marks the fabric as
// removed if it now seems to be another tenant's: its secret and every domain's token and user ids
// are new.
absl::Status NoticeHandOver(ManagedResources& managed, const std::string& fabric,
                            const Revision& wanted);

// If the fabric was removed and is declared again without the secret that it had, its name has
// passed to another tenant. Deletes the old fabric then, and says whether it did.
absl::StatusOr<bool> MakeWayForNewTenant(ManagedResources& managed, const std::string& fabric,
                                         const Revision& wanted);

// Closes what is no longer declared, takes access away as declared, and then opens what is declared
// again. Returns the first failure, having done all the rest.
absl::Status FollowAdmission(ManagedResources& managed, const std::string& fabric,
                             const Revision& wanted);

}  // namespace weft::reconciler
