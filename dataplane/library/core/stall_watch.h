#pragma once

#include <memory>
#include <span>

#include "dataplane/base/clock.h"
#include "dataplane/formats/stall_report.h"
#include "dataplane/library/core/peer_state.h"

namespace weft {

// Times how long each live peer goes without finishing any of our operations, and reports the
// longest. Only time in which the program polls or waits counts: the rest is not the peer's fault.
class StallWatch {
 public:
  explicit StallWatch(StallReport& report) : report_(report) {}

  // Returns when to call it again, even if the program sleeps.
  Instant Tick(Instant now, std::span<const std::unique_ptr<PeerState>> peers);

  // One of our operations towards `peer` has ended.
  void OnFinished(PeerState& peer) {
    peer.stalled_for.reset();
    // The program may not tick again for long.
    if (&peer == reported_) Report(nullptr);
  }

 private:
  void Report(const PeerState* peer);

  StallReport& report_;
  const PeerState* reported_ = nullptr;
  Instant last_tick_;
};

}  // namespace weft
