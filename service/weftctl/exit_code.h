#pragma once

#include "absl/status/status.h"

namespace weft::ctl {

// The codes are those that `weftctl --help` lists.
int ExitCode(const absl::Status& status);

}  // namespace weft::ctl
