// The command-line client. It is an ordinary caller of the gRPC API, and does all the printing of
// resources.
//
// May use: api/include, api/proto, dataplane/base, service/calls, service/manifest,
// service/security, service/text.
#pragma once

#include <string>
#include <vector>

namespace weft::ctl {

// Runs what `arguments` (without the program's name) ask for, and returns the exit code.
int RunCommandLine(const std::vector<std::string>& arguments);

}  // namespace weft::ctl
