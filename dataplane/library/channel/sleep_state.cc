#include "dataplane/library/channel/sleep_state.h"

#include <algorithm>
#include <utility>

#include "dataplane/library/channel/local_channel.h"

namespace weft {

SleepState::SleepState(SleepFlag& uplink_flag, PairedChannels& channels, Chores& chores)
    : uplink_flag_(uplink_flag), channels_(channels), chores_(chores) {}

void SleepState::Arm() {
  // A sleeper must hear of an operation that a timer ends.
  if (!std::exchange(armed_, true)) chores_.WatchEndings();
  uplink_flag_.Raise();
  for (LocalChannel* channel : channels_.polled()) channel->PrepareToSleep();
}

[[gnu::noinline]] void SleepState::Disarm() {
  if (!std::exchange(armed_, false)) return;
  chores_.UnwatchEndings();
  uplink_flag_.Lower();
  for (const LocalChannel* channel : channels_.polled()) channel->Wake();
  for (const Alarm* alarm : sleepers_) alarm->Ring();
  sleepers_.clear();
}

void SleepState::AddSleeper(const Alarm& alarm) {
  if (std::ranges::find(sleepers_, &alarm) == sleepers_.end()) sleepers_.push_back(&alarm);
}

}  // namespace weft
