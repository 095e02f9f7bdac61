#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "service/weftd/settings.h"

namespace weft::weftd {

struct CommandLine {
  // If this answer to --help or --version is set, print it and do nothing else.
  std::optional<std::string> answer;
  std::optional<std::string> config_file;
  bool check = false;
  GivenSettings flags;
};

absl::StatusOr<CommandLine> ParseCommandLine(int argc, const char* const* argv);

}  // namespace weft::weftd
