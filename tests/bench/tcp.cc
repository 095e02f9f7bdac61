// Plain TCP, with blocking calls and the kernel's default buffers: --loop=stream, tail or flood.

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <span>
#include <stdexcept>

#include "tests/bench/pair.h"
#include "tests/bench/sockets.h"

namespace weft::bench {
namespace {

// One end of the connection. Like the other contestants, it reuses one buffer.
class Connection {
 public:
  Connection(int socket, size_t size) : socket_(socket), buffer_(Touch(MapMemory(size))) {
    SetOption(socket_, IPPROTO_TCP, TCP_NODELAY, 1);
  }

  // False once the other end has closed.
  bool TrySend(size_t size) const {
    return send(socket_, buffer_.data(), size, MSG_NOSIGNAL) == static_cast<ssize_t>(size);
  }

  void Send(size_t size) const {
    if (!TrySend(size)) throw std::runtime_error("the connection has ended");
  }

  void Receive(size_t size) const {
    if (recv(socket_, buffer_.data(), size, MSG_WAITALL) != static_cast<ssize_t>(size)) {
      throw std::runtime_error("the connection has ended");
    }
  }

  void Close() const { close(socket_); }

 private:
  int socket_;
  std::span<std::byte> buffer_;
};

// Ends only when the receiver has everything, as the stream of message_loops.h does.
void Stream(const Connection& connection, bool active, size_t size, uint64_t count) {
  for (uint64_t i = 0; i < count; ++i) active ? connection.Send(size) : connection.Receive(size);
  active ? connection.Receive(1) : connection.Send(1);
}

// The passive side sends all that it can. The active one times what arrives in --seconds, after
// half as long to settle.
void Flood(const Connection& connection, bool active, const Workload& workload) {
  if (!active) {
    while (connection.TrySend(workload.size)) {
    }
    return;
  }
  const auto receive_for = [&](double seconds) {
    const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
    double count = 0;
    do {
      connection.Receive(workload.size);
      ++count;
    } while (std::chrono::steady_clock::now() < end);
    return count;
  };
  receive_for(workload.seconds / 2);
  double count = 0;
  const double seconds = SecondsOf([&] { count = receive_for(workload.seconds); });
  std::printf("%g\n", seconds / count);
  connection.Close();
}

void Run(const Workload& workload) {
  const std::array<int, 2> sockets = ConnectedSockets(SOCK_STREAM);
  const Side side;
  const bool active = side.active();
  close(sockets[active ? 1 : 0]);
  const size_t size = workload.size;
  const Connection connection(sockets[active ? 0 : 1], size);
  if (workload.loop == "stream") {
    Measure(side, workload, [&](uint64_t count) { Stream(connection, active, size, count); });
  } else if (workload.loop == "tail") {
    MeasureTail(side, workload, [&] {
      if (active) connection.Send(size);
      connection.Receive(size);
      if (!active) connection.Send(size);
    });
  } else if (workload.loop == "flood") {
    Flood(connection, active, workload);
  } else {
    throw std::invalid_argument("no such --loop");
  }
}

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) { return weft::bench::Main(argc, argv, weft::bench::Run); }
