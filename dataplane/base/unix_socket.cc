#include "dataplane/base/unix_socket.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <cstring>

#include "dataplane/base/check.h"
#include "dataplane/base/system_error.h"
#include "dataplane/base/text.h"
#include "weft/host_process.h"

namespace weft {
namespace {

constexpr int kSocketType = SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK;

struct alignas(cmsghdr) FdSpace {
  char bytes[CMSG_SPACE(sizeof(int) * kMaxPacketFds)];
};

// Makes a socket and applies `bind` or `connect` to it.
Result<UniqueFd> OpenAt(const std::string& path, decltype(connect)* apply, std::string_view verb) {
  const internal::CancellationHeld held;
  const std::string what = Concat(verb, " ", path);
  sockaddr_un address{.sun_family = AF_UNIX};
  std::string short_path = path;
  UniqueFd directory;
  if (const size_t slash = path.rfind('/');
      path.size() >= sizeof address.sun_path && slash != std::string::npos) {
    directory.Reset(open(path.substr(0, slash + 1).c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
    if (!directory.valid()) return SystemError(what);
    short_path = Concat("/proc/self/fd/", directory.get(), path.substr(slash));
  }
  if (short_path.size() >= sizeof address.sun_path) return SystemError(what, ENAMETOOLONG);
  short_path.copy(address.sun_path, short_path.size());

  UniqueFd fd(socket(AF_UNIX, kSocketType, 0));
  if (!fd.valid() || apply(fd.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
    return SystemError(what);
  }
  return fd;
}

Status TransferError(std::string_view what) {
  if (errno == EPIPE || errno == ECONNRESET) return {ErrorCode::kClosed, "the socket is closed"};
  return SystemError(what);
}

}  // namespace

Result<std::pair<UniqueFd, UniqueFd>> CreateSocketPair() {
  int fds[2];
  if (socketpair(AF_UNIX, kSocketType, 0, fds) != 0) return SystemError("creating a socket pair");
  return std::pair(UniqueFd(fds[0]), UniqueFd(fds[1]));
}

Result<UniqueFd> ConnectUnix(const std::string& path) {
  return OpenAt(path, connect, "connecting to");
}

Result<UniqueFd> ListenUnix(const std::string& path) {
  WEFT_ASSIGN_OR_RETURN(UniqueFd fd, OpenAt(path, bind, "listening on"));
  if (listen(fd.get(), SOMAXCONN) != 0) return SystemError("listen");
  return fd;
}

Status SendPacket(int socket, std::string_view bytes, std::span<const int> fds) {
  WEFT_CHECK(fds.size() <= kMaxPacketFds);
  iovec data{const_cast<char*>(bytes.data()), bytes.size()};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  FdSpace space{};
  if (!fds.empty()) {
    message.msg_control = &space;
    message.msg_controllen = CMSG_SPACE(fds.size_bytes());
    cmsghdr* rights = CMSG_FIRSTHDR(&message);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(fds.size_bytes());
    std::memcpy(CMSG_DATA(rights), fds.data(), fds.size_bytes());
  }
  const internal::CancellationHeld held;
  if (sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0) return TransferError("sending");
  return {};
}

Result<Packet> ReceivePacket(int socket) {
  char bytes[kMaxPacketBytes];
  iovec data{bytes, sizeof bytes};
  FdSpace space{};
  msghdr message{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = &space, .msg_controllen = sizeof space};
  const internal::CancellationHeld held;
  ssize_t size = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  // A reset is reported ahead of the packets that the other end sent before it closed.
  if (size < 0 && errno == ECONNRESET) {
    size = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  }
  if (size < 0) return TransferError("receiving");

  Packet packet{.bytes = std::string(bytes, size),
                .fds_lost = (message.msg_flags & MSG_CTRUNC) != 0};
  for (cmsghdr* part = CMSG_FIRSTHDR(&message); part != nullptr;
       part = CMSG_NXTHDR(&message, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
    for (size_t at = 0; CMSG_LEN(at) < part->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(part) + at, sizeof fd);
      packet.fds.emplace_back(fd);
    }
  }
  if (size == 0) return Status(ErrorCode::kClosed, "the socket is closed");
  if ((message.msg_flags & MSG_TRUNC) != 0) {
    return Status(ErrorCode::kProtocolError,
                  Concat("a packet exceeds ", kMaxPacketBytes, " bytes"));
  }
  return packet;
}

}  // namespace weft
