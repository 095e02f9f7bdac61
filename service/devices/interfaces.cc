#include "service/devices/interfaces.h"

#include <ifaddrs.h>
#include <net/if.h>

#include <cerrno>
#include <memory>

namespace weft::devices {

absl::StatusOr<std::vector<InterfaceAddress>> ListInterfaceAddresses() {
  ifaddrs* interfaces = nullptr;
  if (getifaddrs(&interfaces) != 0) {
    return absl::ErrnoToStatus(errno, "cannot list the network interfaces");
  }
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(interfaces, freeifaddrs);
  std::vector<InterfaceAddress> all;
  for (const ifaddrs* entry = interfaces; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr) continue;
    if (const std::optional<IpPort> address = IpPort::FromSockaddr(entry->ifa_addr)) {
      all.push_back({entry->ifa_name, *address, (entry->ifa_flags & IFF_RUNNING) != 0});
    }
  }
  return all;
}

std::optional<InterfaceAddress> FindAddress(const std::vector<InterfaceAddress>& all,
                                            const IpPort& address) {
  for (const InterfaceAddress& held : all) {
    if (held.address.ip == address.ip || (held.address.is_loopback() && address.is_loopback())) {
      return held;
    }
  }
  return std::nullopt;
}

}  // namespace weft::devices
