#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace weft {

// From `begin` up to, and not including, `end`.
struct Range {
  uint64_t begin = 0;
  uint64_t end = 0;

  uint64_t size() const { return end - begin; }
  bool operator==(const Range&) const = default;
};

// A set of numbers as sorted ranges that do not touch. It is quickest when they come in order.
class RangeSet {
 public:
  bool empty() const { return ranges_.empty(); }
  size_t size() const { return ranges_.size(); }
  const Range& front() const { return ranges_.front(); }
  const Range& back() const { return ranges_.back(); }
  std::span<const Range> ranges() const { return ranges_; }

  void Add(Range range) {
    if (!empty() && back().end == range.begin) [[likely]] {
      ranges_.back().end = range.end;
    } else if (range.size() != 0) {
      Insert(range);
    }
  }

  bool Contains(uint64_t number) const {
    const auto found = FirstReaching(number + 1);
    return found != ranges_.end() && found->begin <= number;
  }

  // Whether Add() would leave at most `limit` ranges, given that there are no more now.
  bool HasRoom(Range range, size_t limit) const {
    if (size() < limit) return true;
    const auto found = FirstReaching(range.begin);
    return found != ranges_.end() && found->begin <= range.end;
  }

  // The first number from `start` on that is absent. No range may lie wholly below `start`.
  uint64_t FirstGap(uint64_t start) const {
    return !empty() && front().begin <= start ? front().end : start;
  }

  [[gnu::noinline]] void RemoveBelow(uint64_t number) {
    ranges_.erase(ranges_.begin(), FirstReaching(number + 1));
    if (!empty()) ranges_.front().begin = std::max(front().begin, number);
  }

  void Clear() { ranges_.clear(); }
  void ShrinkToFit() { ranges_.shrink_to_fit(); }

 private:
  [[gnu::noinline]] void Insert(Range range) {
    const auto first = FirstReaching(range.begin);
    auto last = first;
    for (; last != ranges_.end() && last->begin <= range.end; ++last) {
      range = {std::min(range.begin, last->begin), std::max(range.end, last->end)};
    }
    ranges_.insert(ranges_.erase(first, last), range);
  }

  std::vector<Range>::const_iterator FirstReaching(uint64_t number) const {
    return std::partition_point(ranges_.begin(), ranges_.end(),
                                [&](const Range& range) { return range.end < number; });
  }

  std::vector<Range> ranges_;
};

}  // namespace weft
