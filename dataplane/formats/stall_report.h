#pragma once

#include <atomic>
#include <cstddef>

#include "dataplane/base/statistic.h"

namespace weft {

// The live peer that has kept an endpoint's operations waiting longest. The endpoint's library
// writes it, so a reader trusts neither field.
struct StallReport {
  static constexpr size_t kNameBytes = 256;

  Statistic nanoseconds;                   // It is 0 if there is no such peer.
  std::atomic<char> receiver[kNameBytes];  // Its name, ended by a zero or by the array.
};

}  // namespace weft
