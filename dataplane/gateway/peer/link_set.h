// The links that the poller receives on: the UDP socket, and each fabric's ports.
#pragma once

#include <poll.h>

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "dataplane/gateway/peer/paths.h"
#include "dataplane/link/udp_link.h"

namespace weft::gateway {

class LinkSet {
 public:
  explicit LinkSet(UdpLink& udp) : udp_(udp) {}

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
    if (has_connections || ports_.empty()) return true;
    if (now < next_udp_poll_) return false;
    next_udp_poll_ = now + kIdleUdpInterval;
    return true;
  }

  void OnUdpPolled(Instant now, bool was_empty) {
    udp_quiet_until_ = was_empty ? now + kQuietUdpInterval : Instant();
  }

  // Adds the descriptors to sleep on to `sources`. False if there is work already.
  bool PrepareToSleep(std::vector<pollfd>& sources) {
    next_udp_poll_ = {};
    sources.push_back({.fd = udp_.wait_descriptor(), .events = POLLIN});
    for (const std::shared_ptr<Port>& port : ports_) {
      if (!port->link->PrepareToSleep()) return false;
      sources.push_back({.fd = port->link->wait_descriptor(), .events = POLLIN});
    }
    return true;
  }

 private:
  // While no connection uses udp, a trial or the first packet of a new one waits this long at most.
  static constexpr Duration kIdleUdpInterval = std::chrono::microseconds(200);
  // This is more than the turn of a program on the same core, and too short for a timer to run out.
  static constexpr Duration kQuietUdpInterval = std::chrono::microseconds(30);

  UdpLink& udp_;
  std::vector<std::shared_ptr<Port>> ports_;
  Instant next_udp_poll_;
  Instant udp_quiet_until_;
};

}  // namespace weft::gateway
