// Accepts gRPC's connections, since gRPC's own listener has no limit on their number.
#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <memory>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "dataplane/base/clock.h"
#include "dataplane/base/ip_port.h"
#include "dataplane/base/unique_fd.h"

namespace weft::rpc {

class TcpListener {
 public:
  // The handler owns the connection, and closes it whenever it likes.
  using Handler = std::function<void(int listener, int connection)>;

  // One IP address may have a quarter of `max_connections`. A port in use is ALREADY_EXISTS.
  static absl::StatusOr<std::unique_ptr<TcpListener>> Open(const IpPort& address,
                                                           size_t max_connections);
  ~TcpListener();

  uint16_t port() const { return port_; }
  // Calls `handler` on one thread, until this is destroyed.
  void Serve(Handler handler);

 private:
  // gRPC does not tell us when it closes a connection. We notice that the descriptor no longer
  // leads to the same socket.
  struct Handed {
    int fd = -1;
    ino_t inode = 0;
  };

  TcpListener(UniqueFd socket, uint16_t port, size_t max_connections)
      : socket_(std::move(socket)), port_(port), max_connections_(max_connections) {}

  void Run(const std::stop_token& stop, const Handler& handler);
  bool Admit(const IpPort& host, int fd);
  void ForgetClosed(std::vector<Handed>& connections);

  const UniqueFd socket_;
  const uint16_t port_;
  const size_t max_connections_;
  std::map<IpPort, std::vector<Handed>> by_host_;
  size_t count_ = 0;
  Instant next_warning_;
  std::jthread thread_;
};

}  // namespace weft::rpc
