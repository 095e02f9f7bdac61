#include "tests/simulation/simulated_link.h"

#include <algorithm>

#include "dataplane/base/check.h"

namespace weft::simulation {
namespace {

// Arrivals are rounded up to this, so that neighbours come together as they do from a real device.
constexpr Duration kInterruptInterval = std::chrono::microseconds(4);
constexpr Duration kLongestReplayDelay = std::chrono::seconds(1);

}  // namespace

std::optional<Instant> Bottleneck::Pass(Instant now, size_t size, double bytes_per_ns,
                                        size_t queue_bytes) {
  const auto time_for = [&](size_t bytes) {
    return Duration(static_cast<int64_t>(static_cast<double>(bytes) / bytes_per_ns));
  };
  if (delay(now) > time_for(queue_bytes)) return std::nullopt;
  return free_at_ = std::max(now, free_at_) + time_for(size);
}

void SimulatedLink::Send(const LinkAddress& to, std::span<OutgoingBurst> bursts) {
  flow_ = to.flow;
  for (OutgoingBurst& burst : bursts) burst.outcome = SendBurst(burst);
}

SendOutcome SimulatedLink::SendBurst(const OutgoingBurst& burst) {
  const size_t size = burst.bytes.size();
  WEFT_CHECK(size <= kMaxBurstBytes && burst.datagrams() <= kMaxBurstDatagrams);
  if (burst.datagram_size > path_.device_limit) return SendOutcome::kTooLarge;
  if (Chance(path_.blocking)) return SendOutcome::kBlocked;

  std::vector<Datagram> datagrams;
  for (size_t i = 0; i < burst.datagrams(); ++i) {
    datagrams.emplace_back(burst.datagram(i).begin(), burst.datagram(i).end());
  }
  counters_.datagrams_sent.Add(datagrams.size());
  counters_.bytes_sent.Add(size);

  const bool is_dead = ((path_.blocked_flows | path_.stale_flows) >> flow_ & 1) != 0;
  if (path_.cut || is_dead || size > path_.largest_burst || Chance(path_.burst_loss)) {
    return SendOutcome::kSent;
  }
  for (const Datagram& datagram : datagrams) {
    if (datagram.size() > path_.largest_datagram || Chance(path_.loss)) continue;
    Attack(datagram);
    Launch(datagram);
    if (Chance(path_.duplication)) Launch(datagram);
  }
  return SendOutcome::kSent;
}

void SimulatedLink::Attack(const Datagram& datagram) {
  if (path_.tampering > 0 && Chance(path_.tampering)) {
    Datagram altered = datagram;
    // Half of the time in the headers, where a change does the most harm.
    const size_t reach = Chance(0.5) ? std::min<size_t>(altered.size(), 32) : altered.size();
    altered[random_() % reach] ^= std::byte{1} << random_() % 8;
    Launch(altered);
  }
  if (path_.replay > 0 && Chance(path_.replay)) {
    flying_.emplace(now_ + path_.delay + Duration(random_() % kLongestReplayDelay.count()),
                    datagram);
  }
}

void SimulatedLink::Launch(const Datagram& datagram) {
  Bottleneck& bottleneck = path_.shared != nullptr ? *path_.shared : bottleneck_;
  std::optional<Instant> passed =
      bottleneck.Pass(now_, datagram.size(), path_.bytes_per_ns, path_.queue_bytes);
  if (passed && path_.bytes_per_ns_of_flow != 0) {
    passed = flow_caps_[flow_].Pass(*passed, datagram.size(), path_.bytes_per_ns_of_flow,
                                    path_.queue_bytes);
  }
  if (!passed) {
    counters_.receive_overflows.Add();
    return;
  }
  const Instant arrival =
      *passed + path_.delay + flow_ * path_.skew + Duration(random_() % (path_.jitter.count() + 1));
  flying_.emplace(arrival + kInterruptInterval - arrival.time_since_epoch() % kInterruptInterval,
                  datagram);
}

std::span<const IncomingBurst> SimulatedLink::Receive() {
  if (next_arrival() > now_) return {};
  const size_t size = flying_.begin()->second.size();
  joined_.clear();
  while (next_arrival() <= now_ && joined_.size() % size == 0) {
    const Datagram& next = flying_.begin()->second;
    if (next.size() > size || joined_.size() + next.size() > kMaxBurstBytes) break;
    joined_.insert(joined_.end(), next.begin(), next.end());
    flying_.erase(flying_.begin());
  }
  incoming_ = {.bytes = joined_, .datagram_size = static_cast<uint32_t>(size)};
  return {&incoming_, 1};
}

std::vector<Datagram> SimulatedLink::Intercept() {
  std::vector<Datagram> datagrams;
  datagrams.reserve(flying_.size());
  for (auto& [arrival, datagram] : flying_) datagrams.push_back(std::move(datagram));
  flying_.clear();
  return datagrams;
}

}  // namespace weft::simulation
