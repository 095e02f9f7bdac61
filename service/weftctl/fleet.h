// Runs a command on many gateways at once, and labels each result with its gateway.
#pragma once

#include <chrono>
#include <string>

#include "absl/status/status.h"
#include "service/weftctl/commands.h"

namespace weft::ctl {

// Runs `command`, which is called `name`, on every address of `contact.fleet`. A failure on one
// gateway is reported and does not stop the others. The result then has the failures' exit code, or
// 1 if they differ.
absl::Status RunOnFleet(const std::string& name, Command command, const GatewayContact& contact,
                        std::chrono::nanoseconds timeout, const Options& options);

}  // namespace weft::ctl
