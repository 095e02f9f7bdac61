// The links that one shard receives on: its UDP socket, its ports, and the way from its siblings.
#pragma once

#include <poll.h>

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "dataplane/gateway/peer/paths.h"
#include "dataplane/link/sibling_link.h"
#include "dataplane/link/udp_link.h"

namespace weft::gateway {

class LinkSet {
 public:
  // `siblings` is null on a node with one shard.
  LinkSet(UdpLink& udp, SiblingLink* siblings) : udp_(udp), siblings_(siblings) {}

  SiblingLink* siblings() const { return siblings_; }
  void Add(const std::shared_ptr<Port>& port) {
    if (std::ranges::count(ports_, port) == 0) ports_.push_back(port);
  }
  void RemoveFabric(FabricId id) {
    std::erase_if(ports_, [&](const std::shared_ptr<Port>& port) { return port->fabric_id == id; });
  }
  const std::vector<std::shared_ptr<Port>>& ports() const { return ports_; }

  // Looking at the socket takes a system call, which traffic over RDMA should not pay in each pass.
  // Nor should `records_wait` for it, if it has just been empty. The next pass then looks.
  bool UdpIsDue(Instant now, bool has_connections, bool records_wait) {
    if (records_wait && now < std::exchange(udp_quiet_until_, {})) return false;
    if (has_connections || (ports_.empty() && siblings_ == nullptr)) return true;
    if (now < next_udp_poll_) return false;
    next_udp_poll_ = now + kIdleUdpInterval;
    return true;
  }

  void OnUdpPolled(Instant now, bool was_empty) {
    udp_quiet_until_ = was_empty ? now + kQuietUdpInterval : Instant();
  }

  // Calls receive(port), which says whether anything came, for the ports that are worth a look. A
  // busy fabric should not pay in each pass for the ports of all the quiet ones.
  template <typename Receive>
  void PollPorts(Instant now, Receive receive) {
    const bool all = now >= next_quiet_ports_poll_;
    if (all) next_quiet_ports_poll_ = now + kQuietPortInterval;
    for (const std::shared_ptr<Port>& port : ports_) {
      if ((all || now < port->busy_until) && receive(*port)) port->busy_until = now + kBusyPortTime;
    }
  }

  // Adds the descriptors to sleep on to `sources`. False if there is work already. Without peers, a
  // device that cannot wake the shard is not polled for meanwhile.
  bool PrepareToSleep(std::vector<pollfd>& sources, bool has_peers) {
    next_udp_poll_ = next_quiet_ports_poll_ = {};
    const auto prepare = [&](Link& link) {
      sources.push_back({.fd = link.wait_descriptor(), .events = POLLIN});
      return link.PrepareToSleep();
    };
    for (const std::shared_ptr<Port>& port : ports_) {
      port->link->expects_traffic = has_peers;
      if (!prepare(*port->link)) return false;
    }
    return prepare(udp_) && (siblings_ == nullptr || prepare(*siblings_));
  }

 private:
  // While no connection uses udp, a trial or the first packet of a new one waits this long at most.
  static constexpr Duration kIdleUdpInterval = std::chrono::microseconds(200);
  // This is more than the turn of a program on the same core, and too short for a timer to run out.
  static constexpr Duration kQuietUdpInterval = std::chrono::microseconds(30);
  // This is well below a trip over the network.
  static constexpr Duration kQuietPortInterval = std::chrono::microseconds(4);
  static constexpr Duration kBusyPortTime = std::chrono::milliseconds(10);

  UdpLink& udp_;
  SiblingLink* const siblings_;
  std::vector<std::shared_ptr<Port>> ports_;
  Instant next_udp_poll_;
  Instant udp_quiet_until_;
  Instant next_quiet_ports_poll_;
};

}  // namespace weft::gateway
