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
  IpPort address;  // The port is 0.
  bool running = false;
};

absl::StatusOr<std::vector<InterfaceAddress>> ListInterfaceAddresses();

// Finds the entry of `all` that has the IP address of `address`. The loopback interface matches
// every loopback address.
std::optional<InterfaceAddress> FindAddress(const std::vector<InterfaceAddress>& all,
                                            const IpPort& address);

}  // namespace weft::devices
