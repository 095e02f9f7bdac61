#pragma once

#include <cstddef>
#include <cstdint>

#include "dataplane/base/bytes.h"

namespace weft {

// Copies into shared memory that another core will read next.
//
// Where the two cores share a cache, ordinary stores are best. Where they do not, each such store
// first has to take its line from the reader, and streaming stores, which go to memory, are several
// times faster. Threads move, so this times both ways now and then and keeps to the better.
class HandoverCopy {
 public:
  // A release store after this publishes the bytes, whichever way they went.
  void operator()(std::byte* to, const std::byte* from, size_t size) {
    size < kShortest ? CopyBytes(to, from, size) : CopyLong(to, from, size);
  }

  // Whether a next copy of this size would be a long one with ordinary stores, and no trial.
  bool GainsFromClaiming(size_t size) const {
    return size >= kShortest && !streaming_ && copies_ % kCopiesPerTrial >= 2;
  }

  // The streaming way alone. Ordinary stores where the processor has no other.
  static void Stream(std::byte* to, const std::byte* from, size_t size);

 private:
  static constexpr size_t kShortest = 1 * kKiB;
  // A prime, so that the trials visit every slot of a ring in turn.
  static constexpr uint32_t kCopiesPerTrial = 61;

  void CopyLong(std::byte* to, const std::byte* from, size_t size);

  uint32_t copies_ = 0;
  float ordinary_cost_ = 0;       // Nanoseconds a byte, at the last trial.
  bool streamed_better_ = false;  // At the last trial. It takes two in a row to change ways.
  bool streaming_ = false;
};

}  // namespace weft
