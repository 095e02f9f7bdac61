#include "service/weftd/host.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/resource.h>

#include <algorithm>
#include <memory>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "dataplane/base/exit_order.h"
#include "dataplane/base/unique_fd.h"
#include "service/text/host_port.h"
#include "service/text/quote.h"

namespace weft::weftd {
namespace {

constexpr int kFreePortAttempts = 32;

// Binds as the real listener will, and fills in the port if it is 0.
absl::StatusOr<UniqueFd> Bind(IpPort& address, int type, const char* flag) {
  sockaddr_storage storage{};
  socklen_t size = address.ToSockaddr(storage);
  auto* name = reinterpret_cast<sockaddr*>(&storage);
  UniqueFd fd(socket(storage.ss_family, type | SOCK_CLOEXEC, 0));
  const bool tcp = type == SOCK_STREAM;
  const int on = 1;
  if (fd.valid() && (!tcp || setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0) &&
      bind(fd.get(), name, size) == 0 && (!tcp || listen(fd.get(), 1) == 0) &&
      getsockname(fd.get(), name, &size) == 0) {
    address = IpPort::FromSockaddr(name).value_or(address);
    return fd;
  }
  const int error = errno;
  return absl::UnavailableError(absl::StrCat(
      "cannot listen on ", address.ToString(),
      tcp ? " (TCP): " : " (UDP): ", std::generic_category().message(error),
      error == EADDRINUSE ? ". Stop what uses the port, or choose another " : ". Choose another ",
      flag));
}

}  // namespace

absl::StatusOr<IpPort> LookUpAddress(const std::string& host_port) {
  WEFT_ASSIGN_OR_RETURN(const text::HostPort parsed,
                        text::ParseHostPort(host_port, text::PortZero::kAllowed));
  if (const std::optional<IpPort> literal = IpPort::Parse(host_port)) return *literal;

  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(parsed.host.c_str(), nullptr, &hints, &found); error != 0) {
    return absl::InvalidArgumentError(absl::StrCat("cannot look up ", text::Quote(parsed.host),
                                                   ": ", gai_strerror(error),
                                                   ". Give an IP address"));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  const addrinfo* v4 = found;
  while (v4 != nullptr && v4->ai_family != AF_INET) v4 = v4->ai_next;
  IpPort address = IpPort::FromSockaddr((v4 != nullptr ? v4 : found)->ai_addr).value_or(IpPort());
  address.port = parsed.port;
  return address;
}

absl::Status CheckPorts(IpPort& listen, const IpPort& metrics_listen) {
  if (listen.port != 0 && listen == metrics_listen) {
    return absl::InvalidArgumentError(absl::StrCat("--listen and --metrics-listen are both ",
                                                   listen.ToString(), ": give each its own port"));
  }
  for (int attempt = 1;; ++attempt) {
    IpPort address = listen;
    WEFT_ASSIGN_OR_RETURN(const UniqueFd tcp, Bind(address, SOCK_STREAM, "--listen"));
    const absl::StatusOr<UniqueFd> udp = Bind(address, SOCK_DGRAM, "--listen");
    if (udp.ok()) {
      listen = address;
      address = metrics_listen;
      return Bind(address, SOCK_STREAM, "--metrics-listen").status();
    }
    if (listen.port != 0 || attempt == kFreePortAttempts) return udp.status();
  }
}

void RaiseMemlockLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_MEMLOCK, &limit);
}

uint64_t RaiseDescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{.rlim_cur = std::min(limit.rlim_max, kMostDescriptors),
                      .rlim_max = limit.rlim_max};
  return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}

}  // namespace weft::weftd
