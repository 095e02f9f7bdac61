#include "service/text/host_port.h"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "service/text/quote.h"

namespace weft::text {
namespace {

constexpr size_t kHostBytesMax = 253;

bool IsAddress(int family, const std::string& host) {
  in6_addr address;
  return host.find('\0') == std::string::npos && inet_pton(family, host.c_str(), &address) == 1;
}

bool IsHost(const std::string& host) {
  // Resolvers would read "10.1" or "010.0.0.1" as some address that the writer did not mean.
  if (host.find_first_not_of("0123456789.") == std::string::npos) return IsAddress(AF_INET, host);
  return host.size() <= kHostBytesMax && absl::ascii_isalnum(host.front()) &&
         host.find("..") == std::string::npos && std::ranges::all_of(host, [](char c) {
           return absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_';
         });
}

}  // namespace

std::string HostPort::ToString() const {
  return host.find(':') == std::string::npos ? absl::StrCat(host, ":", port)
                                             : absl::StrCat("[", host, "]:", port);
}

absl::StatusOr<HostPort> ParseHostPort(std::string_view text, PortZero zero) {
  const auto bad = [&](const char* why) {
    return absl::InvalidArgumentError(absl::StrCat(Quote(text), " is not HOST:PORT: ", why));
  };
  if (text.find("://") != std::string_view::npos) return bad("leave out the scheme");
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || text.ends_with(']')) {
    return bad("add a port, as in 127.0.0.1:7470");
  }

  HostPort result{.host = std::string(text.substr(0, colon))};
  if (result.host.starts_with('[') && result.host.ends_with(']')) {
    result.host = result.host.substr(1, result.host.size() - 2);
    if (!IsAddress(AF_INET6, result.host)) return bad("the brackets must hold an IPv6 address");
  } else if (result.host.find(':') != std::string::npos) {
    return bad("put an IPv6 address in brackets, as in [::1]:7470");
  } else if (!IsHost(result.host)) {
    return bad("the host must be a name or an IP address, as in 127.0.0.1:7470");
  }

  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data() + colon + 1, end, result.port);
  if (error != std::errc() || stop != end || (result.port == 0 && zero == PortZero::kRefused)) {
    return bad("the port must be a number from 1 to 65535");
  }
  return result;
}

}  // namespace weft::text
