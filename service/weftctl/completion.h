// Shell completion. The scripts only pass the words typed so far to `weftctl __complete`.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace weft::ctl {

struct CommandSyntax {
  std::map<std::string, bool> flags;   // Whether each takes a value.
  std::vector<std::string> arguments;  // As help names them, such as "KIND".
};

// By command, with the global flags under "".
using Syntax = std::map<std::string, CommandSyntax>;

absl::StatusOr<std::string> CompletionScript(const std::string& shell);

// What the last of `words` could become. Names come from the gateway that the words lead to.
std::vector<std::string> Complete(const Syntax& syntax, std::span<const std::string> words);

}  // namespace weft::ctl
