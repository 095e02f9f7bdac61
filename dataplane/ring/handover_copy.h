#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "dataplane/base/bytes.h"

namespace weft {

// Copies as memcpy does, but faster for lines that another core has just used.
void CopyLines(std::byte* to, const std::byte* from, size_t size);

// Copies a record's bytes out of a ring.
inline void CopyArrival(std::byte* to, const std::byte* from, size_t size) {
  size <= 16 ? CopyBytes(to, from, size) : CopyLines(to, from, size);
}

// Copies into shared memory that another core will read next.
//
// Where the two cores share a cache, ordinary stores are best. Where they do not, each such store
// first has to take its line from the reader, and streaming stores, which go to memory, are several
// times faster. Threads move, so this times both ways now and then and keeps to the better.
class HandoverCopy {
 public:
  // A release store after this publishes the bytes, whichever way they went. `claimed` says that
  // this core has probably taken the lines already.
  void operator()(std::byte* to, const std::byte* from, size_t size, bool claimed = false) {
    size < kShortest ? CopyBytes(to, from, size) : CopyLong(to, from, size, claimed);
  }

  // Whether a next copy of this size would be a long one with ordinary stores, and no trial.
  bool GainsFromClaiming(size_t size) const {
    return size >= kShortest && !streaming_ && copies_until_trial_ != 0;
  }

  // Copies with streaming stores, or with ordinary ones where the processor has no other.
  static void Stream(std::byte* to, const std::byte* from, size_t size);

 private:
  static constexpr size_t kShortest = 1 * kKiB;
  // These are odd, so that the trials visit every slot of a ring in turn.
  static constexpr uint32_t kCopiesPerTrial = 509;
  static constexpr uint32_t kCopiesPerTrialInDoubt = 29;

  void CopyLong(std::byte* to, const std::byte* from, size_t size, bool claimed);
  void Try(std::byte* to, const std::byte* from, size_t size);

  uint32_t copies_until_trial_ = kCopiesPerTrialInDoubt;
  std::optional<float> ordinary_cost_;  // Nanoseconds a byte, in the first half of a trial.
  bool streamed_better_ = false;        // It takes two such trials in a row to change ways.
  bool streaming_ = false;
};

}  // namespace weft
