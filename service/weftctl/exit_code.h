#pragma once

#include "absl/status/status.h"

namespace weft::ctl {

// As docs/command-line.md lists them.
int ExitCode(const absl::Status& status);

}  // namespace weft::ctl
