// What a set of manifest files declares, with each fault laid on the resources that it concerns.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "service/reconciler/revision.h"

namespace weft::reconciler {

// Maps each file's path to its content.
using ManifestFiles = std::map<std::string, absl::StatusOr<std::string>>;

struct Declarations {
  // These lack what their secret files hold. No two have the same name.
  std::vector<ctl::Declaration> resources;
  // The faults of files that no resource could be charged with.
  std::vector<absl::Status> stray_faults;
  // One of those files has no text to judge by, so it may be meant for a fabric that seems gone.
  bool incomplete = false;
};

// A file that cannot be parsed is taken to declare, with that fault, what `known` says it did and
// what its text seems to name. So nothing counts as removed because of a mistake, and the mistake
// concerns no other fabric.
Declarations ReadDeclarations(const absl::StatusOr<ManifestFiles>& files, const Sources& known);

}  // namespace weft::reconciler
