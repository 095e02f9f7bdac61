#include "service/security/allow_list.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "service/text/host_port.h"
#include "service/text/quote.h"

namespace weft::security {
namespace {

constexpr size_t kAddressBits = 128;
constexpr size_t kV4Bits = 32;

absl::Status Malformed(const std::string& entry) {
  return absl::InvalidArgumentError(absl::StrCat(
      text::Quote(entry),
      " is not a network, a name or \"any\": write one such as 10.0.0.0/16, 10.0.0.0/16:7470, "
      "[fd00::/8]:7470 or *.weft.svc"));
}

decltype(IpPort::ip) Masked(const IpPort& address, size_t prefix_bits) {
  auto ip = address.ip;
  for (size_t bit = prefix_bits; bit < kAddressBits; ++bit) ip[bit / 8] &= ~(0x80 >> bit % 8);
  return ip;
}

std::string Canonical(std::string_view name) {
  if (name.ends_with('.')) name.remove_suffix(1);
  return absl::AsciiStrToLower(std::string(name));
}

}  // namespace

AllowList AllowList::Everything() {
  AllowList list;
  list.everything_ = true;
  return list;
}

absl::Status AllowList::Add(const std::string& entry) {
  const bool is_name = entry.find_first_of(":/") == std::string::npos &&
                       std::ranges::any_of(entry, absl::ascii_isalpha);
  if (entry == "any") {
    everything_ = true;
  } else if (is_name) {
    const std::string host = entry.substr(entry.starts_with("*.") ? 2 : 0);
    if (!text::ParseHostPort(host + ":1").ok()) return Malformed(entry);
    names_.push_back(Canonical(entry));
  } else {
    WEFT_RETURN_IF_ERROR(AddNetwork(entry));
  }
  entries_.push_back(entry);
  return absl::OkStatus();
}

absl::Status AllowList::AddNetwork(const std::string& entry) {
  std::string host = entry;
  std::string port = "0";
  if (std::ranges::count(host, ':') == 1 || host.find("]:") != std::string::npos) {
    port = host.substr(host.rfind(':') + 1);
    host.erase(host.rfind(':'));
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const bool is_v6 = host.find(':') != std::string::npos;
  const size_t width = is_v6 ? kAddressBits : kV4Bits;
  size_t bits = width;
  if (const size_t slash = host.find('/'); slash != std::string::npos) {
    if (!absl::SimpleAtoi(host.substr(slash + 1), &bits) || bits > width) return Malformed(entry);
    host.erase(slash);
  }
  const std::optional<IpPort> base = IpPort::Parse((is_v6 ? "[" + host + "]" : host) + ":" + port);
  if (!base) return Malformed(entry);
  bits += kAddressBits - width;
  if (Masked(*base, bits) != base->ip) {
    return absl::InvalidArgumentError(absl::StrCat(
        text::Quote(entry),
        " has bits set beyond its prefix: give the network's first address, or no prefix"));
  }
  networks_.push_back({*base, bits});
  return absl::OkStatus();
}

bool AllowList::Allows(const IpPort& address) const {
  if (everything_) return true;
  return std::ranges::any_of(networks_, [&](const Network& network) {
    return network.base.is_v4() == address.is_v4() &&
           (network.base.port == 0 || network.base.port == address.port) &&
           Masked(address, network.prefix_bits) == network.base.ip;
  });
}

bool AllowList::MayLookUp(std::string_view name) const {
  if (everything_ || names_.empty()) return has_addresses();
  const std::string wanted = Canonical(name);
  return std::ranges::any_of(names_, [&](const std::string& pattern) {
    return pattern.starts_with('*') ? wanted.ends_with(pattern.substr(1)) : wanted == pattern;
  });
}

}  // namespace weft::security
