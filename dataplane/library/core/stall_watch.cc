#include "dataplane/library/core/stall_watch.h"

#include <algorithm>
#include <utility>

namespace weft {
namespace {

constexpr Duration kShortestReported = std::chrono::seconds(1);
constexpr Duration kRefreshInterval = std::chrono::seconds(1);
// A longer gap between ticks means that the program was away.
constexpr Duration kLongestGap = 2 * kRefreshInterval;

}  // namespace

Instant StallWatch::Tick(Instant now, std::span<const std::unique_ptr<PeerState>> peers) {
  // Some ticks use the coarse clock, which lags the other.
  now = std::max(now, last_tick_);
  const Duration gap = now - std::exchange(last_tick_, now);
  const Duration waited = gap <= kLongestGap ? gap : Duration::zero();
  const PeerState* longest = nullptr;
  Duration longest_stall{};
  for (const std::unique_ptr<PeerState>& peer : peers) {
    if (peer->unfinished_sends == 0 || !peer->lost.ok()) {
      peer->stalled_for.reset();
      continue;
    }
    const Duration stall = peer->stalled_for ? *peer->stalled_for + waited : Duration::zero();
    peer->stalled_for = stall;
    if (longest == nullptr || stall > longest_stall) {
      longest = peer.get();
      longest_stall = stall;
    }
  }
  Report(longest_stall >= kShortestReported ? longest : nullptr);
  return longest == nullptr ? kNever : now + kRefreshInterval;
}

void StallWatch::Report(const PeerState* peer) {
  if (peer != reported_) report_.nanoseconds.Set(0);
  reported_ = peer;
  if (peer == nullptr) return;
  for (size_t i = 0; i < StallReport::kNameBytes; ++i) {
    report_.receiver[i].store(i < peer->name.size() ? peer->name[i] : '\0',
                              std::memory_order_relaxed);
  }
  report_.nanoseconds.Set(peer->stalled_for.value_or(Duration::zero()).count());
}

}  // namespace weft
