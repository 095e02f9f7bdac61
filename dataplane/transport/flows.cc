#include "dataplane/transport/flows.h"

#include <algorithm>
#include <chrono>

namespace weft {
namespace {

// A firewall that drops some flows costs this few pings.
constexpr Duration kTrialPause = std::chrono::seconds(1);
// A search stays on a flow for this long, so that both ends are soon on good ones together.
constexpr Duration kSearchPause = std::chrono::milliseconds(200);

}  // namespace

uint8_t Flows::Next() {
  if (searching_) return home_;
  for (size_t i = 0; i < count_; ++i) {
    last_ = (last_ + 1) % count_;
    if (works(last_)) return last_;
  }
  return home_;
}

size_t Flows::working() const {
  return std::ranges::count_if(strikes_, [](uint8_t strikes) { return strikes < kStrikes; });
}

std::optional<uint8_t> Flows::TakeTrial(Instant now) {
  if (now < trials_at_) return std::nullopt;
  while (next_trial_ < count_) {
    if (const uint8_t flow = next_trial_++; !works(flow)) return flow;
  }
  next_trial_ = 0;
  trials_at_ = now + kTrialPause;
  return std::nullopt;
}

void Flows::OnSilence(Instant now) {
  if (count_ == 1 || now < move_at_) return;
  move_at_ = now + kSearchPause;
  // The first flow is the only one that some firewalls pass, and that resets come back to, so it
  // has every other turn on average.
  random_ = random_ * 6364136223846793005 + 1442695040888963407;
  const bool first = searching_ ? (random_ >> 63) != 0 : home_ != 0;
  home_ = first ? 0 : 1 + (random_ >> 32) % (count_ - 1);
  searching_ = true;
}

void Flows::OnLost(uint8_t flow) {
  if (works(flow)) ++strikes_[flow];
  if (flow == home_ && !works(flow)) home_ = Next();
}

}  // namespace weft
