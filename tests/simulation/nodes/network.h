// What lies between the gateways. Datagrams and RDMA reads share its links, one for each direction
// between two nodes. network.cc defines UdpLink over it, in place of the product's.
#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "dataplane/base/bytes.h"
#include "dataplane/base/ip_port.h"
#include "dataplane/gateway/peer/shard_map.h"
#include "tests/simulation/nodes/world.h"

namespace weft::simulation {

struct LinkShape {
  Duration delay = microseconds(20);
  uint64_t bytes_per_second = 0;  // Behind a queue of the link's own. 0 has neither.
};

struct Weather {
  uint64_t lost_per_mille = 0;
  uint64_t repeated_per_mille = 0;
  uint64_t late_per_mille = 0;  // Late enough to meet a later connection.
  LinkShape link;
  std::map<std::pair<IpPort, IpPort>, LinkShape> unusual_links;  // By sender and receiver.
  Duration jitter = microseconds(1);
  bool stalls = true;  // Now and then a gateway loses its core while it sends.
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

// The sockets that share one port.
struct SocketGroup {
  // As the kernel's steering, which now and then chooses the wrong one.
  Socket& For(const Datagram& datagram);

  const gateway::ShardMap map;
  std::deque<Socket> sockets;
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
  void Bind(const IpPort& address, SocketGroup* group) { sockets_[address] = group; }
  Socket& AddSocket(const IpPort& address) { return sockets_.at(address)->sockets.emplace_back(); }
  // Takes a packet of `size` bytes over a link, and calls `arrive` at the far end. If the packet is
  // lost it returns false, and leaves `arrive` with the caller.
  bool Carry(const IpPort& from, const IpPort& to, size_t size, std::function<void()>& arrive);
  // As UDP would: perhaps not at all, and perhaps twice.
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
  // For a poller that is about to send. It may lose its core, and surely does if `held` is not 0.
  void Interrupt(const IpPort& from);
  // The poller may lose its core after it has checked the bytes to send, and before it reads them.
  void BeforeReading(ConstBytes bytes);

  // Each packet carries the length of the longest chain of trips that led to its sending. This
  // starts all chains anew, so that packets which are already under way count for nothing.
  void StartCountingCrossings();
  // The longest chain that has reached a node since then.
  uint64_t CrossingsTo(const IpPort& node) { return std::max(chains_[node], origin_) - origin_; }

  const Tally& tally() const { return tally_; }

  Weather weather;
  // Whatever the weather, a datagram has been lost, repeated or late by the time that so many have
  // been sent. 0 promises nothing.
  Tally at_least_one_by;
  // Told of memory that is about to be sent from, or read into. Returns how long to hold that up.
  std::function<Duration(const void*)> on_reading = [](const void*) { return Duration(); };

 private:
  bool IsCut(const IpPort& from, const IpPort& to);
  const LinkShape& ShapeOf(const IpPort& from, const IpPort& to) const;
  // Whether a fault strikes this packet. It adds to `count` if so.
  bool Happens(uint64_t per_mille, uint64_t surely_by, uint64_t& count) const;
  // How long a packet takes to leave its link's queue, or nothing if that is full.
  std::optional<Duration> Enqueue(const IpPort& from, const IpPort& to, size_t size);

  Tally tally_;
  std::map<IpPort, SocketGroup*> sockets_;
  std::map<std::pair<IpPort, IpPort>, Instant> cut_until_;
  std::map<std::pair<IpPort, IpPort>, Instant> busy_until_;
  std::map<IpPort, uint64_t> chains_;
  uint64_t origin_ = 0;
  uint64_t bursts_to_ambush_ = 0;
  std::function<void(const IpPort&)> strike_;
};

}  // namespace weft::simulation
