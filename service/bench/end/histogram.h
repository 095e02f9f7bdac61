#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

#include "dataplane/base/clock.h"

namespace weft::bench {

// Takes any number of durations in a fixed space, and gives their percentiles to within 1/128.
class Histogram {
 public:
  void Add(Duration sample) {
    ++buckets_[BucketOf(sample.count())];
    ++count_;
    sum_ += sample;
    min_ = std::min(min_, sample);
    max_ = std::max(max_, sample);
  }

  uint64_t count() const { return count_; }

  // These need at least one sample.
  Duration min() const { return min_; }
  Duration max() const { return max_; }
  Duration mean() const { return sum_ / count_; }
  // The least duration that `fraction` of the samples do not exceed.
  Duration Percentile(double fraction) const {
    const auto rank = static_cast<uint64_t>(std::ceil(fraction * static_cast<double>(count_)));
    size_t bucket = 0;
    for (uint64_t below = buckets_[0]; below < rank;) below += buckets_[++bucket];
    return std::clamp(Duration(TopOf(bucket)), min_, max_);
  }

 private:
  // Each power of two is split into this many buckets.
  static constexpr size_t kSteps = 128;

  static size_t BucketOf(uint64_t value) {
    const size_t shift = std::bit_width(value / (2 * kSteps));
    return shift * kSteps + (value >> shift);
  }

  static uint64_t TopOf(size_t bucket) {
    const size_t shift = std::max<size_t>(bucket / kSteps, 1) - 1;
    return ((bucket - shift * kSteps + 1) << shift) - 1;
  }

  std::array<uint64_t, 64 * kSteps> buckets_{};
  uint64_t count_ = 0;
  Duration sum_{};
  Duration min_ = Duration::max();
  Duration max_{};
};

}  // namespace weft::bench
