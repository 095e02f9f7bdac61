#pragma once

#include <algorithm>
#include <cstdint>

#include "dataplane/formats/uplink_layout.h"

namespace weft {

// Shares half of the down ring among the channels that are sending to us. The other half takes
// first windows, replies and the gateway's notices.
class CreditPool {
 public:
  static constexpr uint32_t kBytes = UplinkLayout::kDownRingBytes / 2;
  static constexpr uint32_t kMostCredit = kBytes / 2;

  // Moves a channel's grant to its fair share, as far as the others leave room.
  void Renew(uint32_t& grant) {
    Surrender(grant);
    grant = std::min({kMostCredit, kBytes / (holders_ + 1), kBytes - credit_});
    // A token grant counts the channel, so that the others shrink to make room for it.
    grant = std::max(grant, 1U);
    credit_ += grant - 1;
    ++holders_;
  }

  void Surrender(uint32_t& grant) {
    if (grant == 0) return;
    credit_ -= grant - 1;
    --holders_;
    grant = 0;
  }

 private:
  uint32_t credit_ = 0;  // Beyond the tokens.
  uint32_t holders_ = 0;
};

}  // namespace weft
