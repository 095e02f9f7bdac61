// SOCK_SEQPACKET sockets that carry descriptors. No call here blocks or raises SIGPIPE.
#pragma once

#include <sys/un.h>

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "dataplane/base/unique_fd.h"
#include "weft/status.h"

namespace weft {

inline constexpr size_t kMaxPacketBytes = 4096;
inline constexpr size_t kMaxPacketFds = 4;

struct Packet {
  std::string bytes;
  std::vector<UniqueFd> fds;
  bool fds_lost = false;  // More were sent, and this process had no room for them.
};

Result<std::pair<UniqueFd, UniqueFd>> CreateSocketPair();

// Both also take paths that are longer than sockaddr_un holds.
Result<UniqueFd> ConnectUnix(const std::string& path);
Result<UniqueFd> ListenUnix(const std::string& path);

// Fails with kTryAgain if the socket is full, and with kClosed if the other end has closed.
Status SendPacket(int socket, std::string_view bytes, std::span<const int> fds = {});
// Fails with kTryAgain if nothing waits, and with kClosed after the last packet of a closed socket.
Result<Packet> ReceivePacket(int socket);

}  // namespace weft
