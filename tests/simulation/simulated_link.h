#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <random>
#include <vector>

#include "dataplane/base/clock.h"
#include "dataplane/link/link.h"

namespace weft::simulation {

using Datagram = std::vector<std::byte>;

// A queue that sends at a fixed rate, and drops what does not fit.
class Bottleneck {
 public:
  // When a packet that comes `now` has left, or nothing if it is dropped.
  std::optional<Instant> Pass(Instant now, size_t size, double bytes_per_ns, size_t queue_bytes);
  Duration delay(Instant now) const { return std::max(free_at_, now) - now; }

 private:
  Instant free_at_;
};

// One direction of a path. Chances are from 0 to 1. A test may change any of it at any time.
struct Path {
  Duration delay = std::chrono::microseconds(20);
  Duration jitter{};  // Added at random to each datagram, which reorders them.
  double loss = 0;
  double burst_loss = 0;
  double duplication = 0;
  double blocking = 0;  // The chance that the sender's device has no room for a burst.
  double bytes_per_ns = 3;
  size_t queue_bytes = 8 * kMiB;       // At the bottleneck, which drops what does not fit.
  size_t largest_datagram = SIZE_MAX;  // Larger ones vanish.
  size_t largest_burst = SIZE_MAX;     // Likewise.
  size_t device_limit = SIZE_MAX;      // Larger datagrams are refused.
  bool cut = false;
  // An attacker's chances to add an altered copy of a datagram ahead of it, and a true one later.
  double tampering = 0;
  double replay = 0;
  Bottleneck* shared = nullptr;     // It takes the place of the path's own.
  double bytes_per_ns_of_flow = 0;  // A cap on each flow, behind the bottleneck. 0 is none.
  Duration skew{};                  // Each flow takes this much longer than the one before.
  // A bit for each flow whose datagrams vanish. RenewFlows() mends the stale ones but the first.
  uint32_t blocked_flows = 0;
  uint32_t stale_flows = 0;
};

// What is sent comes out of Receive() on the same object, as the path allows, in virtual time.
class SimulatedLink final : public Link {
 public:
  SimulatedLink(const Instant& now, uint64_t seed) : now_(now), random_(seed) {}

  Path& path() { return path_; }
  Instant next_arrival() const { return flying_.empty() ? kNever : flying_.begin()->first; }
  // Everything on its way, which then never arrives.
  std::vector<Datagram> Intercept();

  void Send(const LinkAddress& to, std::span<OutgoingBurst> bursts) override;
  // Joins datagrams of one size, as receive offload does.
  std::span<const IncomingBurst> Receive() override;
  int wait_descriptor() const override { return -1; }
  size_t MaxDatagramSize(const LinkAddress&) const override { return kMaxBurstBytes; }
  size_t receive_capacity() const override { return 4 * kMiB; }
  size_t flows() const override { return kMaxFlows; }
  void RenewFlows() override { path_.stale_flows &= 1; }
  const LinkCounters& counters() const override { return counters_; }

 private:
  bool Chance(double chance) { return std::bernoulli_distribution(chance)(random_); }
  SendOutcome SendBurst(const OutgoingBurst& burst);
  void Launch(const Datagram& datagram);
  void Attack(const Datagram& datagram);

  const Instant& now_;
  std::mt19937_64 random_;
  Path path_;
  uint8_t flow_ = 0;  // That of the call in progress.
  Bottleneck bottleneck_;
  std::array<Bottleneck, kMaxFlows> flow_caps_;
  std::multimap<Instant, Datagram> flying_;
  Datagram joined_;
  IncomingBurst incoming_;
  LinkCounters counters_;
};

}  // namespace weft::simulation
