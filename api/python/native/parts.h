// The parts of some memory that a selection or a view means.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "weft/buffer.h"
#include "weft/status.h"

namespace weft::python {

// One axis of an array: its length, and the bytes from one index to the next.
using Axis = std::pair<int64_t, int64_t>;

[[noreturn]] inline void RefuseOverflow() {
  throw Error(ErrorCode::kOutOfRange, "an offset exceeds 64 bits");
}

inline uint64_t CheckedSum(uint64_t a, uint64_t b) {
  if (__builtin_add_overflow(a, b, &a)) RefuseOverflow();
  return a;
}

inline uint64_t CheckedProduct(uint64_t a, uint64_t b) {
  if (__builtin_mul_overflow(a, b, &a)) RefuseOverflow();
  return a;
}

// One row, which is a range or a stride, at each of a list of starts. Only ranges differ in size.
class Parts {
 public:
  static Parts OfRanges(const std::vector<std::pair<uint64_t, uint64_t>>& ranges) {
    Parts parts;
    for (const auto& [start, size] : ranges) {
      parts.starts_.push_back(start);
      parts.sizes_.push_back(size);
      parts.size_ = CheckedSum(parts.size_, size);
      parts.end_ = std::max(parts.end_, CheckedSum(start, size));
    }
    return parts;
  }

  // Page i is at `first.start + i * first.step`. The caller has seen that no start overflows.
  static Parts OfPages(std::span<const uint64_t> indices, Stride first) {
    std::vector<uint64_t> starts(indices.begin(), indices.end());
    for (uint64_t& start : starts) start = first.start + start * first.step;
    return {{.size = first.size, .count = 1}, std::move(starts)};
  }

  static Parts OfStride(const Stride& stride) { return {stride, {stride.start}}; }

  // An array's elements in C order, the first of which is at `first`.
  static Parts OfArray(uint64_t first, uint64_t item_size, const std::vector<Axis>& all_axes) {
    std::vector<Axis> axes;
    for (const auto& [length, step] : all_axes) {
      if (length == 0) return {};
      if (length == 1) continue;
      if (!axes.empty() && axes.back().second == length * step) {
        axes.back() = {axes.back().first * length, step};
      } else {
        axes.emplace_back(length, step);
      }
    }
    Stride row{.size = item_size, .count = 1};
    if (!axes.empty() && std::cmp_equal(axes.back().second, item_size)) {
      row.size *= axes.back().first;
      axes.pop_back();
    }
    // A stride only goes forwards.
    if (!axes.empty() && axes.back().second >= 0) {
      row.count = axes.back().first;
      row.step = axes.back().second;
      axes.pop_back();
    }
    return {row, StartsOf(first, axes)};
  }

  // The sum of their sizes, and where the farthest ends.
  uint64_t size() const { return size_; }
  uint64_t end() const { return end_; }
  // ForEach makes at most this many calls.
  size_t rows() const { return starts_.size(); }

  std::optional<Stride> AsOneStride() const {
    if (starts_.size() != 1 || size_ == 0) return std::nullopt;
    return Stride{starts_[0], SizeOf(0), row_.step, row_.count};
  }

  // Calls visit(stride) for each row. Neighbouring ranges are merged, and empty ones left out.
  template <typename Visit>
  void ForEach(Visit visit) const {
    Stride run{.step = row_.step, .count = row_.count};
    for (size_t i = 0; i < starts_.size(); ++i) {
      if (run.size != 0 && (run.count != 1 || run.start + run.size != starts_[i])) {
        visit(run);
        run.size = 0;
      }
      if (run.size == 0) run.start = starts_[i];
      run.size += SizeOf(i);
    }
    if (run.size != 0) visit(run);
  }

 private:
  Parts() = default;

  Parts(const Stride& row, std::vector<uint64_t> starts) : row_(row), starts_(std::move(starts)) {
    if (starts_.empty() || row.count == 0) {
      *this = {};
      return;
    }
    size_ = CheckedProduct(CheckedProduct(row.size, row.count), starts_.size());
    const uint64_t extent = CheckedSum(CheckedProduct(row.step, row.count - 1), row.size);
    end_ = CheckedSum(std::ranges::max(starts_), extent);
    JoinIfRegular();
    if (row_.step == row_.size) row_ = {.size = row_.size * row_.count, .count = 1};
  }

  uint64_t SizeOf(size_t row) const { return sizes_.empty() ? row_.size : sizes_[row]; }

  // Where each index of these axes is, in C order.
  static std::vector<uint64_t> StartsOf(uint64_t first, const std::vector<Axis>& axes) {
    std::vector<uint64_t> starts{first};
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
      const auto [length, step] = *axis;
      const size_t inner = starts.size();
      if (std::cmp_greater(length, kMaxPieces / inner)) {
        throw Error(ErrorCode::kInvalidArgument,
                    "this view is so irregular that it takes more than " +
                        std::to_string(kMaxPieces) +
                        " strides; copy it with numpy.ascontiguousarray(), or take it in parts");
      }
      starts.resize(inner * length);
      for (size_t i = inner; i < starts.size(); ++i) starts[i] = starts[i - inner] + step;
    }
    return starts;
  }

  // Ranges that overlap stay a list, since a list may be written to all the same.
  void JoinIfRegular() {
    if (row_.count != 1 || starts_.size() < 2) return;
    const uint64_t step = starts_[1] - starts_[0];
    const auto irregular = [step](uint64_t a, uint64_t b) { return b < a || b - a != step; };
    if (step < row_.size || std::ranges::adjacent_find(starts_, irregular) != starts_.end()) return;
    row_.step = step;
    row_.count = starts_.size();
    starts_ = std::vector<uint64_t>{starts_[0]};
  }

  Stride row_{.count = 1};  // Its start is not used.
  std::vector<uint64_t> starts_;
  std::vector<uint64_t> sizes_;  // If this is not empty, it takes the place of the row's size.
  uint64_t size_ = 0;
  uint64_t end_ = 0;
};

}  // namespace weft::python
