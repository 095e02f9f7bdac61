// Ranges of one memory object, in an order. Laid end to end they make a run of bytes, and a
// *position* counts from the start of that run. The library and the gateway both keep lists so.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "dataplane/base/bytes.h"
#include "weft/buffer.h"

namespace weft {

// Holds strides, so its cost follows the number of those and not of the ranges. Ranges that touch
// are merged, and ranges of one size at even steps become a stride, as any two of one size do. They
// may overlap. A step is signed here, and wraps around, so that a stride may run downwards.
class RangeList {
 public:
  // Offsets and sizes stay at or below this, so that no sum of two overflows.
  static constexpr uint64_t kLimit = INT64_MAX;

  struct Entry {
    Stride stride;  // Its size and its count are never 0.
    uint64_t position = 0;
  };
  // Bytes that lie side by side in the object.
  struct Piece {
    uint64_t offset = 0;
    uint64_t size = 0;
  };
  class Cursor;

  // These take untrusted numbers. They return false, and add nothing, if a range or the list's size
  // would pass kLimit. An empty range holds no bytes, but counts for end().
  [[nodiscard]] bool Add(uint64_t offset, uint64_t size);
  [[nodiscard]] bool Add(const Stride& stride);
  // Adds the ranges of `size` bytes of another list, from `position` on, which it must have.
  void AddPart(const RangeList& other, uint64_t position, uint64_t size);
  void Reserve(size_t strides) { entries_.reserve(strides); }
  // Keeps a little room, so that a steady load of short lists allocates nothing.
  void Clear();

  // The bytes of all ranges together.
  uint64_t size() const { return size_; }
  // No byte lies before lowest(), and no range reaches beyond end(). So one comparison of end()
  // with the size of an object checks the whole list.
  uint64_t lowest() const { return std::min(lowest_, end_); }
  uint64_t end() const { return end_; }
  // How many ranges are left after merging.
  uint64_t ranges() const { return ranges_; }
  std::span<const Entry> entries() const { return entries_; }
  // How many bytes from `position` on lie in the next `strides` entries.
  uint64_t BytesInStrides(uint64_t position, size_t strides) const;
  // How many of the `most` bytes from `position` on lie in about the next `ranges` ranges.
  uint64_t BytesInRanges(uint64_t position, uint64_t ranges, uint64_t most) const;

  // `position` is at most size(). The cursor lasts until the list is changed.
  Cursor At(uint64_t position) const;

 private:
  const Entry* EntryAt(uint64_t position) const;
  void AppendRange(uint64_t offset, uint64_t size);
  void AppendStride(const Stride& stride);

  std::vector<Entry> entries_;
  uint64_t size_ = 0;
  uint64_t lowest_ = kLimit;
  uint64_t end_ = 0;
  uint64_t ranges_ = 0;
};

// Walks a list's bytes in order. It must not be asked for more than are left. It owns nothing, so a
// SIGBUS handler may jump out of its copies.
class RangeList::Cursor {
 public:
  // Walks one range, so that code for lists serves a plain range too.
  Cursor(uint64_t offset, uint64_t size) : offset_(offset), left_(size) {}

  // The rest of the current range, or else the next range.
  Piece Peek() {
    if (left_ == 0) NextRange();
    return {offset_, left_};
  }
  // Passes up to `most` bytes of what Peek() gives.
  Piece Take(uint64_t most) {
    const Piece piece{Peek().offset, std::min(left_, most)};
    offset_ += piece.size;
    left_ -= piece.size;
    return piece;
  }

  // These copy the next bytes, out of and into the object that begins at `base`.
  void Gather(const std::byte* base, MutableBytes to) {
    for (size_t done = 0; done < to.size();) {
      const Piece piece = Take(to.size() - done);
      CopyPiece(to.data() + done, base + piece.offset, piece.size);
      done += piece.size;
    }
  }
  void Scatter(std::byte* base, ConstBytes from) {
    for (size_t done = 0; done < from.size();) {
      const Piece piece = Take(from.size() - done);
      CopyPiece(base + piece.offset, from.data() + done, piece.size);
      done += piece.size;
    }
  }

 private:
  friend class RangeList;

  static void CopyPiece(std::byte* to, const std::byte* from, size_t size) {
    if (size <= kCacheLine) return CopyFewBytes(to, from, size);
    std::memcpy(to, from, size);
  }

  void NextRange() {
    if (ranges_left_ == 0) {
      ++entry_;
      offset_ = entry_->stride.start;
      ranges_left_ = entry_->stride.count;
    } else {
      offset_ += entry_->stride.step - entry_->stride.size;
    }
    left_ = entry_->stride.size;
    --ranges_left_;
  }

  const Entry* entry_ = nullptr;
  uint64_t offset_;
  uint64_t left_;             // The bytes from `offset_` to the end of the current range.
  uint64_t ranges_left_ = 0;  // The entry's ranges after the current one.
};

}  // namespace weft
