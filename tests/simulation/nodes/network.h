// What lies between the gateways. network.cc defines UdpLink over it, in place of the product's.
#pragma once

#include <sys/uio.h>

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "dataplane/base/ip_port.h"
#include "tests/simulation/nodes/world.h"

namespace weft::simulation {

struct Weather {
  uint64_t lost_per_mille = 0;
  uint64_t repeated_per_mille = 0;
  uint64_t late_per_mille = 0;  // Late enough to meet a later connection.
  Duration delay = microseconds(20);
  Duration jitter = microseconds(1);
  uint64_t bytes_per_second = 0;  // Of each path, behind a queue of its own. 0 has neither.
  bool stalls = true;             // Now and then a gateway loses its core while it sends.
};

struct Datagram {
  IpPort from;
  std::vector<std::byte> bytes;
};

// One gateway process's socket.
struct Socket {
  std::deque<Datagram> arrived;
  Fiber* reader = nullptr;
};

class Network {
 public:
  struct Tally {
    uint64_t sent = 0;
    uint64_t lost = 0;
    uint64_t repeated = 0;
    uint64_t late = 0;
  };

  static Network& Get();

  // Null closes the address.
  void Bind(const IpPort& address, Socket* socket) { sockets_[address] = socket; }
  Socket& SocketAt(const IpPort& address) { return *sockets_.at(address); }
  void Send(const IpPort& to, const Datagram& datagram);
  // As TCP would: late, but not lost.
  void SendReliably(const IpPort& from, const IpPort& to, const std::function<void()>& arrive);
  // In one direction.
  void Cut(const IpPort& from, const IpPort& to, Duration span);

  // Calls `strike` with the sender of the `count`th burst from now, which is then in mid-pass.
  // Faults that came by the clock would mostly find the gateways idle.
  void Ambush(uint64_t count, std::function<void(const IpPort&)> strike);
  // Calls it anyway, unless that has happened.
  void SpringAmbush(const IpPort& at);
  void BeforeBurst(const IpPort& from, std::span<const iovec> pieces);

  const Tally& tally() const { return tally_; }

  Weather weather;
  // Whatever the weather, a datagram has been lost, repeated or late by the time that so many have
  // been sent. 0 promises nothing.
  Tally at_least_one_by;
  // Told of memory that a gateway is about to send from. Returns how long to hold the gateway up.
  std::function<Duration(const void*)> on_reading = [](const void*) { return Duration(); };

 private:
  bool IsCut(const IpPort& from, const IpPort& to);
  // How long the datagram takes to leave its path's queue, or nothing if that is full.
  std::optional<Duration> Enqueue(const IpPort& to, const Datagram& datagram);

  Tally tally_;
  std::map<IpPort, Socket*> sockets_;
  std::map<std::pair<IpPort, IpPort>, Instant> cut_until_;
  std::map<std::pair<IpPort, IpPort>, Instant> busy_until_;
  uint64_t bursts_to_ambush_ = 0;
  std::function<void(const IpPort&)> strike_;
};

}  // namespace weft::simulation
