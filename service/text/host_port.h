#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace weft::text {

struct HostPort {
  std::string host;  // A host name or an IP address, without brackets.
  uint16_t port = 0;

  std::string ToString() const;
};

// Listeners may ask for port 0, which lets the kernel choose.
enum class PortZero : uint8_t { kRefused, kAllowed };

// Checks the form of "node-1:7470", "10.0.0.1:7470" or "[::1]:7470". Looks nothing up.
absl::StatusOr<HostPort> ParseHostPort(std::string_view text, PortZero zero = PortZero::kRefused);

}  // namespace weft::text
