#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "dataplane/base/clock.h"

namespace weft {

// Describes a *jam*: an endpoint whose unexpected messages have stopped their senders.
std::string DescribeJam(std::string_view endpoint, uint64_t messages);

// Writes one line to standard error when such a jam lasts. A program that polls, or waits in slices
// as MPI and Python do, has no call that could fail, and would otherwise hang in silence.
class JamWatch {
 public:
  // `messages` is 0 unless they have stopped their senders. Returns when to call it again.
  Instant Tick(Instant now, std::string_view endpoint, uint64_t messages, Duration patience);

 private:
  uint64_t messages_ = 0;
  Instant due_ = kNever;
};

}  // namespace weft
