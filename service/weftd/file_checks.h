// What `weftd --check` asks of the files that the settings name. It changes nothing.
#pragma once

#include "absl/status/status.h"
#include "service/weftd/settings.h"

namespace weft::weftd {

// Checks the manifests with their secrets, and that each other path can be what it is meant to be.
// Rights to write are not judged, since the gateway may run as another user.
absl::Status CheckFiles(const Settings& settings);

}  // namespace weft::weftd
