#include "tests/bench/sockets.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

#include <stdexcept>
#include <string>

#include "absl/flags/flag.h"
#include "tests/bench/pair.h"

ABSL_FLAG(std::string, active_ip, "127.0.0.1", "The address of the side that sends first");
ABSL_FLAG(std::string, passive_ip, "127.0.0.1", "The address of the other side");
ABSL_FLAG(std::string, passive_network, "", "That side's namespace, such as /proc/PID/ns/net");

namespace weft::bench {
namespace {

int BoundSocket(int type, const std::string& ip) {
  sockaddr_in address{.sin_family = AF_INET};
  if (inet_pton(AF_INET, ip.c_str(), &address.sin_addr) != 1) {
    throw std::invalid_argument(ip + " is not an IPv4 address");
  }
  const int bound = CheckSystemCall(socket(AF_INET, type, 0), "socket");
  CheckSystemCall(bind(bound, reinterpret_cast<sockaddr*>(&address), sizeof address), "bind");
  return bound;
}

void Connect(int from, int to) {
  sockaddr_in address{};
  socklen_t size = sizeof address;
  CheckSystemCall(getsockname(to, reinterpret_cast<sockaddr*>(&address), &size), "getsockname");
  CheckSystemCall(connect(from, reinterpret_cast<sockaddr*>(&address), size), "connect");
}

}  // namespace

std::array<int, 2> ConnectedSockets(int type) {
  const int active = BoundSocket(type, absl::GetFlag(FLAGS_active_ip));
  // A socket stays in the namespace in which it was made.
  if (const std::string path = absl::GetFlag(FLAGS_passive_network); !path.empty()) {
    const int network = CheckSystemCall(open(path.c_str(), O_RDONLY), "opening the namespace");
    CheckSystemCall(setns(network, CLONE_NEWNET), "setns");
    close(network);
  }
  const int passive = BoundSocket(type, absl::GetFlag(FLAGS_passive_ip));
  if (type == SOCK_DGRAM) {
    Connect(active, passive);
    Connect(passive, active);
    return {active, passive};
  }
  CheckSystemCall(listen(passive, 1), "listen");
  Connect(active, passive);
  const int accepted = CheckSystemCall(accept(passive, nullptr, nullptr), "accept");
  close(passive);
  return {active, accepted};
}

void SetOption(int socket, int level, int name, int value) {
  CheckSystemCall(setsockopt(socket, level, name, &value, sizeof(value)), "setsockopt");
}

}  // namespace weft::bench
