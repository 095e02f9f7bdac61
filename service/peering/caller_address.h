#pragma once

#include <string>

#include "absl/strings/str_replace.h"

namespace weft::peering {

// Turns gRPC's "ipv4:IP:PORT" or "ipv6:%5BIP%5D:PORT" into "IP:PORT".
inline std::string CallerAddress(const std::string& uri) {
  return absl::StrReplaceAll(uri.substr(uri.find(':') + 1), {{"%5B", "["}, {"%5D", "]"}});
}

}  // namespace weft::peering
