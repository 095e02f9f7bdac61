#include "api/libfabric/address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <memory>
#include <optional>
#include <string_view>

#include "api/libfabric/provider.h"

namespace weft::fi {
namespace {

constexpr uint16_t kDefaultGatewayPort = 7470;
constexpr std::string_view kScheme = "weft://";
constexpr std::string_view kDigits = "0123456789abcdef";

using Ip = std::array<uint8_t, 16>;  // An IPv4 address is stored as ::ffff:a.b.c.d.
constexpr size_t kV4Offset = 12;
constexpr Ip kV4Prefix = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

struct Name {
  static constexpr uint32_t kMagic = 0x4e544657;  // "WFTN"
  static constexpr uint16_t kVersion = 1;

  uint32_t magic = kMagic;
  uint16_t version = kVersion;
  uint16_t gateway_port = 0;  // 0 stands for the gateway of whoever uses the name.
  Ip gateway_ip{};
  std::array<char, 24> endpoint{};  // The name is padded with zeros.
};

Status Invalid(std::string_view text, std::string_view why) {
  return {ErrorCode::kInvalidArgument, '"' + std::string(text) + "\" " + std::string(why)};
}

template <typename Integer>
std::optional<Integer> ParseInteger(std::string_view text, int base = 10) {
  Integer value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

bool IsV4(const Ip& ip) {
  return std::equal(ip.begin(), ip.begin() + kV4Offset, kV4Prefix.begin());
}

std::optional<Ip> IpOf(const sockaddr* address) {
  Ip ip = kV4Prefix;
  if (address != nullptr && address->sa_family == AF_INET) {
    std::memcpy(&ip[kV4Offset], &reinterpret_cast<const sockaddr_in*>(address)->sin_addr, 4);
  } else if (address != nullptr && address->sa_family == AF_INET6) {
    std::memcpy(ip.data(), &reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr, ip.size());
  } else {
    return std::nullopt;
  }
  return ip;
}

std::string IpText(const Ip& ip) {
  char text[INET6_ADDRSTRLEN] = "";
  inet_ntop(IsV4(ip) ? AF_INET : AF_INET6, &ip[IsV4(ip) ? kV4Offset : 0], text, sizeof text);
  return text;
}

std::string GatewayText(const Name& name) {
  if (name.gateway_port == 0) return "";
  const std::string ip = IpText(name.gateway_ip);
  return (IsV4(name.gateway_ip) ? ip : '[' + ip + ']') + ':' + std::to_string(name.gateway_port);
}

// Prefers IPv4, on which gateways listen by default.
Result<Ip> LookUpHost(const std::string& host, bool numeric) {
  const addrinfo hints{.ai_flags = numeric ? AI_NUMERICHOST : 0, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &list)) {
    return Invalid(host, std::string("names no host: ") + gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(list, freeaddrinfo);
  std::optional<Ip> best;
  for (; list != nullptr && !(best && IsV4(*best)); list = list->ai_next) {
    const std::optional<Ip> ip = IpOf(list->ai_addr);
    if (ip && (!best || IsV4(*ip))) best = ip;
  }
  if (!best) return Invalid(host, "has no IP address");
  return *best;
}

bool IsLocal(const Ip& ip) {
  if (ip == Ip{} || ip == kV4Prefix || (IsV4(ip) && ip[kV4Offset] == IN_LOOPBACKNET)) return true;
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return false;
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(list, freeifaddrs);
  while (list != nullptr && IpOf(list->ifa_addr) != ip) list = list->ifa_next;
  return list != nullptr;
}

struct HostAndPort {
  std::string_view host;
  std::optional<std::string_view> port;
};

// Takes HOST, HOST:PORT, [HOST] or [HOST]:PORT. A bare IPv6 address is a HOST.
HostAndPort SplitHost(std::string_view text) {
  HostAndPort parts{.host = text};
  const size_t colon = text.rfind(':');
  if (colon != text.npos && (text.find(':') == colon || text[colon - 1] == ']')) {
    parts = {text.substr(0, colon), text.substr(colon + 1)};
  }
  if (parts.host.starts_with('[') && parts.host.ends_with(']')) {
    parts.host = parts.host.substr(1, parts.host.size() - 2);
  }
  return parts;
}

Status SetGateway(Name& name, const HostAndPort& gateway, bool numeric) {
  if (gateway.host.empty() && !gateway.port) return {};
  std::optional<uint16_t> port = ProviderSettings::Read().gateway_port;
  if (gateway.port) {
    port = ParseInteger<uint16_t>(*gateway.port);
    if (port.value_or(0) == 0) return Invalid(*gateway.port, "is no port of a gateway");
  }
  const Result<Ip> ip = LookUpHost(std::string(gateway.host), numeric);
  if (!ip.ok()) return ip.status();
  if (!port && IsLocal(*ip)) return {};
  name.gateway_ip = *ip;
  name.gateway_port = port.value_or(kDefaultGatewayPort);
  return {};
}

Status SetEndpoint(Name& name, std::string_view service) {
  std::string endpoint(service);
  if (service.find_first_not_of(kDigits.substr(0, 10)) == service.npos && !service.empty()) {
    const auto port = ParseInteger<uint16_t>(service);
    if (!port) return Invalid(service, "is too large for a port");
    endpoint = *port == 0 ? "" : "port-" + std::to_string(*port);
  }
  const auto allowed = [](unsigned char c) {
    return (c < 0x80 && std::isalnum(c) != 0) || c == '-' || c == '_' || c == '.';
  };
  if (endpoint.size() > name.endpoint.size() || !std::ranges::all_of(endpoint, allowed)) {
    return Invalid(service, "is no service: use a port, or up to 24 of a-z, 0-9, '-', '_' and '.'");
  }
  std::ranges::copy(endpoint, name.endpoint.begin());
  return {};
}

Result<Address> MakeName(const HostAndPort& gateway, std::string_view service, bool numeric) {
  Name name;
  Status status = SetEndpoint(name, service);
  if (status.ok()) status = SetGateway(name, gateway, numeric);
  if (!status.ok()) return status;
  return std::bit_cast<Address>(name);
}

Result<Address> ParseHex(std::string_view text) {
  Address address;
  if (text.size() != 2 * Address::kSize) return Invalid(text, "is no address of Weft's");
  for (size_t i = 0; i < Address::kSize; ++i) {
    const auto byte = ParseInteger<uint8_t>(text.substr(2 * i, 2), 16);
    if (!byte) return Invalid(text, "is no address of Weft's");
    address.bytes[i] = std::byte{*byte};
  }
  return address;
}

}  // namespace

Result<Address> ParseAddress(const char* node, const char* service, uint64_t flags) {
  const bool numeric = (flags & FI_NUMERICHOST) != 0;
  const std::string_view text = node == nullptr ? "" : node;
  const size_t scheme_end = text.find("://");
  if (scheme_end == text.npos) {
    return MakeName(SplitHost(text), service == nullptr ? "" : service, numeric);
  }
  if (service != nullptr) return Invalid(text, "is a whole address, so it takes no service");
  const std::string_view rest = text.substr(scheme_end + 3);
  if (text.starts_with("fi_sockaddr")) {
    const HostAndPort parts = SplitHost(rest.substr(0, rest.find_first_of("/?")));
    return MakeName({.host = parts.host}, parts.port.value_or(""), numeric);
  }
  if (!text.starts_with(kScheme)) return Invalid(text, "is an address of another provider");
  const size_t slash = rest.find('/');
  if (slash == rest.npos) return ParseHex(rest);
  return MakeName(SplitHost(rest.substr(0, slash)), rest.substr(slash + 1), numeric);
}

Address LoadAddress(const void* bytes) {
  Address address;
  std::memcpy(address.bytes.data(), bytes, Address::kSize);
  return address;
}

int StoreAddress(const Address& address, void* bytes, size_t* size) {
  if (size == nullptr) return -FI_EINVAL;
  const size_t room = bytes == nullptr ? 0 : std::min(*size, Address::kSize);
  std::copy_n(address.bytes.begin(), room, static_cast<std::byte*>(bytes));
  *size = Address::kSize;
  return room < Address::kSize ? -FI_ETOOSMALL : 0;
}

std::string AddressText(const Address& address) {
  std::string text(kScheme);
  if (IsName(address)) {
    return text + GatewayText(std::bit_cast<Name>(address)) + '/' + EndpointName(address);
  }
  for (const std::byte byte : address.bytes) {
    text += kDigits[std::to_integer<size_t>(byte) / 16];
    text += kDigits[std::to_integer<size_t>(byte) % 16];
  }
  return text;
}

bool IsName(const Address& address) {
  const auto name = std::bit_cast<Name>(address);
  return name.magic == Name::kMagic && name.version == Name::kVersion;
}

std::string EndpointName(const Address& address) {
  if (!IsName(address)) return "";
  const auto name = std::bit_cast<Name>(address);
  return {name.endpoint.begin(), std::ranges::find(name.endpoint, '\0')};
}

Result<Address> ResolveAddress(weft::Domain& domain, const Address& address) {
  if (!IsName(address)) return address;
  const std::string endpoint = EndpointName(address);
  if (endpoint.empty()) return Invalid(AddressText(address), "names no endpoint: give a service");
  const std::string gateway = GatewayText(std::bit_cast<Name>(address));
  return domain.Resolve((gateway.empty() ? "" : gateway + '/') + domain.name() + '/' + endpoint,
                        Timeout::zero());
}

bool MayAppear(const Status& status) {
  const ErrorCode code = status.code();
  return code == ErrorCode::kNotFound || code == ErrorCode::kPeerGone ||
         code == ErrorCode::kPeerUnreachable || code == ErrorCode::kGatewayUnavailable ||
         code == ErrorCode::kTimedOut;
}

Result<std::string> CountOn(const std::string& text, size_t steps) {
  if (steps == 0) return text;
  Ip ip = kV4Prefix;
  if (inet_pton(AF_INET, text.c_str(), &ip[kV4Offset]) == 1 ||
      inet_pton(AF_INET6, text.c_str(), ip.data()) == 1) {
    for (auto byte = ip.rbegin(); byte != ip.rend(); ++byte, steps >>= 8) {
      steps += *byte;
      *byte = static_cast<uint8_t>(steps);
    }
    return IpText(ip);
  }
  const size_t start = text.find_last_not_of(kDigits.substr(0, 10)) + 1;
  const auto number = ParseInteger<uint32_t>(text.substr(start));
  if (!number) return Invalid(text, "does not end in a number to count on from");
  const std::string next = std::to_string(*number + steps);
  const size_t width = std::max(text.size() - start, next.size());
  return text.substr(0, start) + std::string(width - next.size(), '0') + next;
}

}  // namespace weft::fi
