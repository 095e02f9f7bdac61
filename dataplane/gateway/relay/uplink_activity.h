// Whether an uplink needs the poller's attention, and whether its library needs waking.
#pragma once

#include <utility>
#include <vector>

#include "dataplane/formats/uplink_layout.h"
#include "dataplane/ring/doorbell.h"

namespace weft::gateway {

class Uplink;

// An uplink is *hot* while it is polled on every pass. Otherwise it is *parked*: its sleep flag is
// raised, so that its library rings the doorbell after it writes.
class UplinkActivity {
 public:
  // Whenever the uplink turns hot, it is added to `hot_list`.
  UplinkActivity(Uplink* uplink, std::vector<Uplink*>& hot_list, UplinkHeader& header, int doorbell)
      : uplink_(uplink),
        hot_list_(hot_list),
        flag_(header.gateway_sleep_flag),
        library_(&header.library_sleep_flag, doorbell) {}

  [[gnu::noinline]] void Heat() {
    if (std::exchange(hot_, true)) return;
    flag_.Lower();
    hot_list_.push_back(uplink_);
  }
  void MarkUse() {
    used_recently_ = true;
    if (!hot_) Heat();
  }
  // Notes that the gateway has written a record or made room, which the library may be waiting for.
  void MarkNews() {
    has_news_ = true;
    MarkUse();
  }
  void RingLibraryIfNews() {
    if (std::exchange(has_news_, false)) library_.RingIfAsleep();
  }
  // Whether it was used since the last call.
  bool TakeRecentUse() { return std::exchange(used_recently_, false); }
  // The uplink is hot, and is likely to stay so.
  void SpareLibrary() { flag_.SpareWakers(); }

  // To park an uplink, call BeginParking and SleepBarrier, look for work that came meanwhile, and
  // call FinishParking. If that returns true, take the uplink off the hot list. The first returns
  // whether the barrier must reach all cores.
  bool BeginParking() { return flag_.RaiseAndAskForFences(); }
  bool FinishParking(bool has_work) {
    hot_ = has_work || has_news_;
    if (hot_) flag_.Lower();
    return !hot_;
  }

 private:
  Uplink* uplink_;
  std::vector<Uplink*>& hot_list_;
  SleepFlag& flag_;
  Doorbell library_;
  bool hot_ = false;
  bool has_news_ = false;
  bool used_recently_ = false;
};

}  // namespace weft::gateway
