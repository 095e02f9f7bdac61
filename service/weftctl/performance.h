// `weftctl bench` and `weftctl profile`.
#pragma once

#include "service/weftctl/commands.h"

namespace weft::ctl {

// Reads "8,4KiB,1MiB", in which an item may be a range such as "1KiB..1MiB", by doubling.
absl::StatusOr<std::vector<uint64_t>> ParseSizes(std::string_view list);

absl::Status Bench(GatewayClient& gateway, const Options& options);
absl::Status Profile(GatewayClient& gateway, const Options& options);

}  // namespace weft::ctl
