#include "dataplane/link/route_mtu.h"

#include <netinet/in.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>

#include "dataplane/base/unique_fd.h"

namespace weft {

std::optional<uint32_t> MaxUdpPayloadTo(const IpPort& peer) {
  sockaddr_storage address{};
  const socklen_t address_size = peer.ToSockaddr(address);
  const UniqueFd fd(socket(address.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const bool v4 = peer.is_v4();
  int mtu = 0;
  socklen_t size = sizeof mtu;
  if (!fd.valid() || connect(fd.get(), reinterpret_cast<sockaddr*>(&address), address_size) != 0 ||
      getsockopt(fd.get(), v4 ? SOL_IP : SOL_IPV6, v4 ? IP_MTU : IPV6_MTU, &mtu, &size) != 0) {
    return std::nullopt;
  }
  return mtu - (v4 ? sizeof(iphdr) : sizeof(ip6_hdr)) - sizeof(udphdr);
}

}  // namespace weft
