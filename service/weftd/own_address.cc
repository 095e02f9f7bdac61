#include "service/weftd/own_address.h"

#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "dataplane/base/unique_fd.h"
#include "service/devices/interfaces.h"

namespace weft::weftd {
namespace {

using devices::InterfaceAddress;
using Candidates = std::vector<InterfaceAddress>;

// These addresses are reserved for documentation, so only a default route leads to them.
constexpr const char* kNowhere[] = {"203.0.113.1:9", "[2001:db8:ffff::1]:9"};

IpPort Literal(const char* text) { return IpPort::Parse(text).value_or(IpPort()); }

// Connecting a UDP socket looks the route up, and sends nothing.
std::optional<IpPort> SourceOfRouteTo(const IpPort& destination) {
  sockaddr_storage storage{};
  socklen_t size = destination.ToSockaddr(storage);
  auto* name = reinterpret_cast<sockaddr*>(&storage);
  const UniqueFd probe(socket(storage.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (connect(probe.get(), name, size) != 0 || getsockname(probe.get(), name, &size) != 0) {
    return std::nullopt;
  }
  return IpPort::FromSockaddr(name);
}

bool IsLinkLocal(const IpPort& address) {
  return !address.is_v4() && address.ip[0] == 0xfe && (address.ip[1] & 0xc0) == 0x80;
}

// Keeps the candidates that are `better`, if any is.
template <typename Predicate>
void Prefer(Candidates& candidates, Predicate better) {
  if (std::ranges::any_of(candidates, better)) std::erase_if(candidates, std::not_fn(better));
}

absl::StatusOr<IpPort> ChooseAddress(const Settings& settings) {
  WEFT_ASSIGN_OR_RETURN(Candidates candidates, devices::ListInterfaceAddresses());
  std::erase_if(candidates, [&](const InterfaceAddress& each) {
    return each.address.is_loopback() || IsLinkLocal(each.address) ||
           (settings.listen.is_v4() && !each.address.is_v4());
  });
  for (InterfaceAddress& each : candidates) each.address.port = settings.listen.port;
  Prefer(candidates, [&](const auto& each) { return settings.allowed_peers.Allows(each.address); });
  for (const char* nowhere : kNowhere) {
    const std::optional<IpPort> routed = SourceOfRouteTo(Literal(nowhere));
    Prefer(candidates, [&](const auto& each) { return routed && each.address.ip == routed->ip; });
    if (routed && candidates.size() == 1) break;
  }
  Prefer(candidates, [](const auto& each) { return each.address.is_v4(); });

  if (candidates.empty()) {
    spdlog::warn("this node has only loopback, so no other node can reach this gateway");
    return Literal(settings.listen.is_v4() ? "127.0.0.1:0" : "[::1]:0");
  }
  if (candidates.size() == 1) {
    spdlog::info("advertising {}, of {}", candidates[0].address.ToString(),
                 candidates[0].interface);
    return candidates[0].address;
  }
  std::string choices;
  for (const InterfaceAddress& each : candidates) {
    absl::StrAppend(&choices, " ", each.address.ToString(), " (", each.interface, ")");
  }
  return absl::FailedPreconditionError(
      absl::StrCat("neither a default route nor --allow-peer tells at which address other gateways "
                   "reach this one: give --advertise one of",
                   choices));
}

}  // namespace

absl::StatusOr<IpPort> AddressToAdvertise(const Settings& settings) {
  IpPort address = settings.advertise.value_or(settings.listen);
  if (address.is_wildcard()) {
    WEFT_ASSIGN_OR_RETURN(address, ChooseAddress(settings));
  }
  if (address.port == 0) address.port = settings.listen.port;
  return address;
}

}  // namespace weft::weftd
