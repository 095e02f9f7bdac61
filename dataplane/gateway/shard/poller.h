// The thread of a shard. It reads the clock, runs other threads' calls between two passes, and
// decides when to spin, yield and sleep.
#pragma once

#include <poll.h>

#include <cstdint>
#include <vector>

#include "dataplane/base/clock.h"
#include "dataplane/gateway/node/call_queue.h"
#include "dataplane/gateway/node/node_types.h"
#include "dataplane/gateway/shard/shard.h"

namespace weft::gateway {

class Poller {
 public:
  Poller(Shard& shard, CallQueue& calls) : shard_(shard), calls_(calls) {}

  // Makes the calling thread the poller, until Exit. It stays awake for `spin_time` without work.
  void Run(Duration spin_time);

  // Only calls that run on the poller may use these two.
  void Exit() { exiting_ = true; }
  const PollerStats& stats() const { return stats_; }

 private:
  void Sleep();
  // Reads the clock, and adds the time since the last reading to `account`.
  void Tick(Duration& account);

  Shard& shard_;
  CallQueue& calls_;
  std::vector<pollfd> sources_;
  bool exiting_ = false;
  Instant now_;
  PollerStats stats_;
};

}  // namespace weft::gateway
