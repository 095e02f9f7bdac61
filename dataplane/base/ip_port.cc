#include "dataplane/base/ip_port.h"

#include <arpa/inet.h>
#include <netinet/in.h>

#include <algorithm>
#include <charconv>
#include <cstring>

namespace weft {
namespace {

constexpr size_t kV4Offset = 12;
constexpr std::array<uint8_t, 16> kV4Prefix = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

}  // namespace

std::optional<IpPort> IpPort::Parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) return std::nullopt;
  IpPort parsed;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data() + colon + 1, end, parsed.port);
  if (error != std::errc() || stop != end) return std::nullopt;

  const std::string host(text.substr(0, colon));
  if (host.starts_with('[') && host.ends_with(']')) {
    const std::string bare = host.substr(1, host.size() - 2);
    if (inet_pton(AF_INET6, bare.c_str(), parsed.ip.data()) != 1) return std::nullopt;
    return parsed;
  }
  parsed.ip = kV4Prefix;
  if (inet_pton(AF_INET, host.c_str(), &parsed.ip[kV4Offset]) != 1) return std::nullopt;
  return parsed;
}

std::optional<IpPort> IpPort::FromSockaddr(const sockaddr* address) {
  IpPort converted;
  if (address->sa_family == AF_INET) {
    const auto* v4 = reinterpret_cast<const sockaddr_in*>(address);
    converted.ip = kV4Prefix;
    std::memcpy(&converted.ip[kV4Offset], &v4->sin_addr, sizeof v4->sin_addr);
    converted.port = ntohs(v4->sin_port);
    return converted;
  }
  if (address->sa_family != AF_INET6) return std::nullopt;
  const auto* v6 = reinterpret_cast<const sockaddr_in6*>(address);
  std::memcpy(converted.ip.data(), &v6->sin6_addr, sizeof v6->sin6_addr);
  converted.port = ntohs(v6->sin6_port);
  return converted;
}

socklen_t IpPort::ToSockaddr(sockaddr_storage& out) const {
  if (is_v4()) {
    sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(port)};
    std::memcpy(&v4.sin_addr, &ip[kV4Offset], sizeof v4.sin_addr);
    std::memcpy(&out, &v4, sizeof v4);
    return sizeof v4;
  }
  sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(port)};
  std::memcpy(&v6.sin6_addr, ip.data(), sizeof v6.sin6_addr);
  std::memcpy(&out, &v6, sizeof v6);
  return sizeof v6;
}

std::string IpPort::ToString() const {
  char host[INET6_ADDRSTRLEN] = {};
  if (is_v4()) {
    inet_ntop(AF_INET, &ip[kV4Offset], host, sizeof host);
    return std::string(host) + ":" + std::to_string(port);
  }
  inet_ntop(AF_INET6, ip.data(), host, sizeof host);
  return std::string("[") + host + "]:" + std::to_string(port);
}

bool IpPort::is_v4() const { return std::equal(ip.begin(), &ip[kV4Offset], kV4Prefix.begin()); }

bool IpPort::is_loopback() const {
  if (is_v4()) return ip[kV4Offset] == IN_LOOPBACKNET;
  return std::memcmp(ip.data(), &in6addr_loopback, ip.size()) == 0;
}

bool IpPort::is_wildcard() const { return ip == kV4Prefix || ip == decltype(ip){}; }

}  // namespace weft
