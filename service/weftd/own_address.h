#pragma once

#include "absl/status/statusor.h"
#include "dataplane/base/ip_port.h"
#include "service/weftd/settings.h"

namespace weft::weftd {

// The address by which other gateways are to know this one. Where the settings leave it open, it is
// the address that the node's default route leaves from, unless --allow-peer shows that the
// gateways are on another network. It fails rather than guess among several.
absl::StatusOr<IpPort> AddressToAdvertise(const Settings& settings);

}  // namespace weft::weftd
