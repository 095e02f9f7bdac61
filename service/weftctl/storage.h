// The commands of StorageService.
#pragma once

#include "service/weftctl/commands.h"

namespace weft::ctl {

// `list` takes this word in place of a kind.
inline constexpr char kSetAsideWord[] = "set-aside";

absl::Status ListSetAside(GatewayClient& gateway, const Options& options);
absl::Status Recover(GatewayClient& gateway, const Options& options);
absl::Status Purge(GatewayClient& gateway, const Options& options);

absl::Status Backup(GatewayClient& gateway, const Options& options);
absl::Status Restore(GatewayClient& gateway, const Options& options);

}  // namespace weft::ctl
