// A release speaks one version of each format. This is what it tells whoever brings another.
#pragma once

#include <string_view>

namespace weft {

inline constexpr std::string_view kUpgradeStep =
    "upgrade weftd and libweft to one release on every node, and restart the programs (see "
    "\"Upgrade steps\" in CHANGELOG.md)";

}  // namespace weft
