#pragma once

#include <cstddef>
#include <cstdint>

#include "dataplane/base/clock.h"

namespace weft {

// Keeps a ring's reader off the heels of a writer that streams small records.
//
// A reader that has caught up takes each line from the writer just before it is written, and both
// then wait for every line to cross. Resting briefly lets the writer get away. Only a long, dense
// stream that we are not answering earns a rest, so an exchange never waits for one.
class StreamPacer {
 public:
  bool Resting() {
    if (resting_) [[unlikely]] {
      resting_ = Now() < caught_up_at_ + kRest;
    }
    return resting_;
  }

  void OnRead(size_t records, bool caught_up) {
    unanswered_ += records;
    if (!caught_up || unanswered_ < kStreamRecords) return;
    const Instant now = Now();
    resting_ = now - caught_up_at_ < kDenseGap * (unanswered_ - read_at_catch_up_);
    caught_up_at_ = now;
    read_at_catch_up_ = unanswered_;
  }

  // We wrote to the peer, or are about to sleep.
  void Reset() {
    // A sender that streams has few stores to spare.
    if (unanswered_ == 0) return;
    unanswered_ = 0;
    resting_ = false;
  }

 private:
  static constexpr int64_t kStreamRecords = 256;
  static constexpr Duration kDenseGap = std::chrono::nanoseconds(400);
  static constexpr Duration kRest = std::chrono::microseconds(4);

  bool resting_ = false;
  int64_t unanswered_ = 0;
  int64_t read_at_catch_up_ = 0;
  Instant caught_up_at_;
};

}  // namespace weft
