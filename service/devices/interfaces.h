// The node's IP addresses, as they are at this moment.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "dataplane/base/ip_port.h"

namespace weft::devices {

struct InterfaceAddress {
  std::string interface;
  IpPort address;  // With port 0.
  bool running = false;
};

absl::StatusOr<std::vector<InterfaceAddress>> ListInterfaceAddresses();

// The one of `all` that has the IP address of `address`. Loopback has every loopback address.
std::optional<InterfaceAddress> FindAddress(const std::vector<InterfaceAddress>& all,
                                            const IpPort& address);

}  // namespace weft::devices
