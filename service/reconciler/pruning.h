// Deletes the managed resources that are no longer declared, once nothing uses them.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "service/reconciler/managed_resources.h"
#include "service/reconciler/revision.h"

namespace weft::reconciler {

struct Leftovers {
  // Each says why a resource stays, such as "domain F/D has a program ...".
  std::vector<std::string> uses;
  absl::Status failure;  // This is the first deletion that failed for another cause.
};

Leftovers Prune(ManagedResources& managed, const ManagedResources::Stamps& removed);

// Refuses a revision that keeps a resource and drops its managed parent.
absl::Status CheckParentsStay(const ManagedResources::Stamps& managed, const Revision& revision);

}  // namespace weft::reconciler
