#pragma once

#include <sys/socket.h>

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace weft {

// An IPv4 or IPv6 address and a port, in one form that compares and travels as plain bytes.
struct IpPort {
  std::array<uint8_t, 16> ip{};  // An IPv4 address is held as ::ffff:a.b.c.d.
  uint16_t port = 0;
  uint16_t reserved[3] = {};

  // Takes "1.2.3.4:5" or "[::1]:5". Host names are not looked up.
  static std::optional<IpPort> Parse(std::string_view text);
  static std::optional<IpPort> FromSockaddr(const sockaddr* address);

  // Writes an AF_INET address if is_v4(), and else an AF_INET6 one. Returns the length used.
  socklen_t ToSockaddr(sockaddr_storage& out) const;
  std::string ToString() const;
  bool is_v4() const;
  bool is_loopback() const;
  bool is_wildcard() const;

  bool operator==(const IpPort& other) const { return ip == other.ip && port == other.port; }
  bool operator<(const IpPort& other) const {
    return ip != other.ip ? ip < other.ip : port < other.port;
  }
};
static_assert(sizeof(IpPort) == 24);

}  // namespace weft
