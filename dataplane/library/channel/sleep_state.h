#pragma once

#include <vector>

#include "dataplane/library/channel/paired_channels.h"
#include "dataplane/library/wait/chores.h"
#include "dataplane/library/wait/sleeper.h"
#include "dataplane/ring/doorbell.h"

namespace weft {

// Whether an endpoint is *armed*, which means that its gateway and its local peers will wake it
// when they write, and which threads sleep on the strength of that.
class SleepState {
 public:
  // `uplink_flag` is the one that the gateway looks at. It fences for that, once in a pass.
  SleepState(SleepFlag& uplink_flag, PairedChannels& channels, Chores& chores);

  bool armed() const { return armed_; }
  void Arm();
  bool has_spared_wakers() const { return !channels_.polled().empty(); }
  // Also rings the sleepers' alarms, since nobody else will wake them now.
  void Disarm();
  void AddSleeper(const Alarm& alarm);
  void RemoveSleeper(const Alarm& alarm) { std::erase(sleepers_, &alarm); }

 private:
  bool armed_ = false;
  SleepFlag& uplink_flag_;
  PairedChannels& channels_;
  Chores& chores_;
  std::vector<const Alarm*> sleepers_;
};

}  // namespace weft
