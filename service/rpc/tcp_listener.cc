#include "service/rpc/tcp_listener.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include "dataplane/base/system_error.h"
#include "service/resources/model/errors.h"
#include "service/resources/sharing/capacities.h"

namespace weft::rpc {
namespace {

constexpr size_t kShareOfOneHost = 4;
constexpr std::chrono::milliseconds kPauseAfterFailure{20};

bool SetOption(int fd, int level, int option, int value) {
  return setsockopt(fd, level, option, &value, sizeof value) == 0;
}

ino_t InodeOf(int fd) {
  struct stat status {};
  return fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

}  // namespace

absl::StatusOr<std::unique_ptr<TcpListener>> TcpListener::Open(const IpPort& address,
                                                               size_t max_connections) {
  sockaddr_storage storage{};
  socklen_t length = address.ToSockaddr(storage);
  auto* name = reinterpret_cast<sockaddr*>(&storage);
  UniqueFd fd(socket(storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!fd.valid() || !SetOption(fd.get(), SOL_SOCKET, SO_REUSEADDR, 1) ||
      (!address.is_v4() && !SetOption(fd.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0)) ||
      bind(fd.get(), name, length) != 0 || listen(fd.get(), SOMAXCONN) != 0 ||
      getsockname(fd.get(), name, &length) != 0) {
    const int error = errno;
    return resources::ToCanonical(
        SystemError("listening for gRPC on " + address.ToString(), error));
  }
  // Connections must not take the descriptors that are kept for programs.
  if (const uint64_t room = DescriptorPlan::Current().grpc_connections; room < max_connections) {
    spdlog::info("the limit on descriptors (RLIMIT_NOFILE) lowers --max-connections to {}", room);
    max_connections = room;
  }
  const uint16_t port = IpPort::FromSockaddr(name).value_or(address).port;
  return std::unique_ptr<TcpListener>(new TcpListener(std::move(fd), port, max_connections));
}

TcpListener::~TcpListener() {
  thread_.request_stop();
  shutdown(socket_.get(), SHUT_RDWR);  // This wakes the thread that waits in accept.
}

void TcpListener::Serve(Handler handler) {
  thread_ = std::jthread(
      [this, handler = std::move(handler)](const std::stop_token& stop) { Run(stop, handler); });
}

void TcpListener::Run(const std::stop_token& stop, const Handler& handler) {
  pthread_setname_np(pthread_self(), "weft-accept");
  while (!stop.stop_requested()) {
    sockaddr_storage storage{};
    socklen_t length = sizeof storage;
    auto* name = reinterpret_cast<sockaddr*>(&storage);
    const int fd = accept4(socket_.get(), name, &length, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0) {
      if (errno != ECONNABORTED && errno != EINVAL) std::this_thread::sleep_for(kPauseAfterFailure);
      continue;
    }
    IpPort host = IpPort::FromSockaddr(name).value_or(IpPort());
    host.port = 0;
    if (Admit(host, fd)) {
      SetOption(fd, IPPROTO_TCP, TCP_NODELAY, 1);
      handler(socket_.get(), fd);
    } else {
      close(fd);
    }
  }
}

bool TcpListener::Admit(const IpPort& host, int fd) {
  if (count_ >= max_connections_) {
    for (auto& [other, connections] : by_host_) ForgetClosed(connections);
    std::erase_if(by_host_, [](const auto& entry) { return entry.second.empty(); });
  }
  const size_t share = std::max<size_t>(1, max_connections_ / kShareOfOneHost);
  if (count_ < max_connections_) {
    std::vector<Handed>& connections = by_host_[host];
    if (connections.size() >= share) ForgetClosed(connections);
    if (connections.size() < share) {
      connections.push_back({fd, InodeOf(fd)});
      ++count_;
      return true;
    }
  }
  if (Now() >= next_warning_) {
    next_warning_ = Now() + std::chrono::minutes(1);
    const std::string address = host.ToString();
    spdlog::warn("refusing gRPC connections from {}: --max-connections allows {}, and {} a host",
                 address.substr(0, address.rfind(':')), max_connections_, share);
  }
  return false;
}

void TcpListener::ForgetClosed(std::vector<Handed>& connections) {
  count_ -=
      std::erase_if(connections, [](const Handed& each) { return InodeOf(each.fd) != each.inode; });
}

}  // namespace weft::rpc
