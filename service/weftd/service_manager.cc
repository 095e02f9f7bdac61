#include "service/weftd/service_manager.h"

#include <spdlog/spdlog.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <cstdlib>
#include <string_view>
#include <system_error>

#include "dataplane/base/unique_fd.h"

namespace weft::weftd {

// The protocol of sd_notify(3) is one datagram, which is not worth a dependency on libsystemd.
void AnnounceReadiness() {
  const char* name = std::getenv("NOTIFY_SOCKET");
  if (name == nullptr) return;
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length = std::string_view(name).copy(address.sun_path, sizeof address.sun_path);
  // A leading @ stands for an abstract name.
  if (address.sun_path[0] == '@') address.sun_path[0] = '\0';

  constexpr std::string_view kReady = "READY=1";
  const UniqueFd sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (sendto(sender.get(), kReady.data(), kReady.size(), 0, reinterpret_cast<sockaddr*>(&address),
             offsetof(sockaddr_un, sun_path) + length) < 0) {
    const std::string cause = std::generic_category().message(errno);
    spdlog::warn("cannot tell NOTIFY_SOCKET that the gateway is ready: {}", cause);
  }
}

}  // namespace weft::weftd
