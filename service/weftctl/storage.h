// The commands of StorageService.
#pragma once

#include "service/weftctl/commands.h"

namespace weft::ctl {

// What `list` takes in place of a kind.
inline constexpr char kSetAsideWord[] = "set-aside";

absl::Status ListSetAside(Gateway& gateway, const Options& options);
absl::Status Recover(Gateway& gateway, const Options& options);
absl::Status Purge(Gateway& gateway, const Options& options);

absl::Status Backup(Gateway& gateway, const Options& options);
absl::Status Restore(Gateway& gateway, const Options& options);

}  // namespace weft::ctl
