#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "dataplane/base/bytes.h"
#include "dataplane/base/clock.h"

namespace weft {

// How much of a ring its writer uses before it goes back to the start.
//
// Short laps touch few pages. But their lines are still in the reader's own cache when the writer
// comes round, and taking them from there halves a stream's rate. So a stream that has been dense
// for long gets the whole ring.
class LapLength {
 public:
  static constexpr uint64_t kBytesToEarn = 8 * kMiB;
  static constexpr Duration kDenseTimePerKiB = std::chrono::microseconds(2);

  LapLength() = default;
  LapLength(size_t shortest, size_t longest)
      : shortest_(shortest), longest_(longest), bytes_(shortest) {}

  size_t bytes() const { return bytes_; }
  // The room that the writer leaves free, lest it come round to lines that have only just been
  // read.
  size_t gap() const { return bytes_ == shortest_ ? 0 : bytes_ / 4 * 3; }

  // A lap has ended. Returns whether the next is longer.
  bool OnLap() {
    if (shortest_ == longest_) return false;
    const Instant now = Now();
    const bool dense = now - std::exchange(began_, now) < kDenseTimePerKiB * (bytes_ / kKiB);
    dense_bytes_ = dense ? dense_bytes_ + bytes_ : 0;
    const size_t before = std::exchange(bytes_, dense_bytes_ < kBytesToEarn ? shortest_ : longest_);
    return bytes_ > before;
  }

 private:
  size_t shortest_ = 0;
  size_t longest_ = 0;
  size_t bytes_ = 0;
  uint64_t dense_bytes_ = 0;
  Instant began_;
};

}  // namespace weft
