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

  // Moves a channel's credit to its fair share, as far as the others leave room.
  void Renew(uint32_t& credit) {
    Surrender(credit);
    credit = std::min({kMostCredit, kBytes / (holders_ + 1), kBytes - given_});
    // A single byte of credit counts the channel, so that the others shrink to make room for it.
    credit = std::max(credit, 1U);
    given_ += credit - 1;
    ++holders_;
  }

  // Takes all of a channel's credit back.
  void Surrender(uint32_t& credit) {
    if (credit == 0) return;
    given_ -= credit - 1;
    --holders_;
    credit = 0;
  }

 private:
  uint32_t given_ = 0;  // Not counting each holder's first byte.
  uint32_t holders_ = 0;
};

}  // namespace weft
