// Checks a directory of manifests as far as that can be done without a gateway.
#pragma once

#include <filesystem>

#include "absl/status/status.h"

namespace weft {

// Reads the manifests and the secrets that they name. The error has a line for each fault.
absl::Status CheckManifests(const std::filesystem::path& directory);

}  // namespace weft
