// Shell completion. The scripts only pass the words typed so far to `weftctl __complete`.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace weft::ctl {

struct CommandSyntax {
  std::map<std::string, bool> flags;   // The value says whether the flag takes one.
  std::vector<std::string> arguments;  // They are named as in the help, such as "KIND".
};

// The key is the command, and the global flags are under "".
using Syntax = std::map<std::string, CommandSyntax>;

absl::StatusOr<std::string> CompletionScript(const std::string& shell);

// Returns what the last of `words` could become. Names come from the gateway that the words lead
// to.
std::vector<std::string> Complete(const Syntax& syntax, std::span<const std::string> words);

}  // namespace weft::ctl
