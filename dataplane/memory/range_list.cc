#include "dataplane/memory/range_list.h"

#include "dataplane/base/check.h"

namespace weft {

bool RangeList::Add(uint64_t offset, uint64_t size) {
  if (!RangeFits(offset, size, kLimit) || size > kLimit - size_) return false;
  end_ = std::max(end_, offset + size);
  if (size == 0) return true;
  lowest_ = std::min(lowest_, offset);
  AppendRange(offset, size);
  size_ += size;
  return true;
}

bool RangeList::Add(const Stride& stride) {
  if (stride.count <= 1) return stride.count == 0 || Add(stride.start, stride.size);
  uint64_t size = 0;
  int64_t distance = 0;
  if (__builtin_mul_overflow(stride.size, stride.count, &size) || size > kLimit - size_ ||
      __builtin_mul_overflow(static_cast<int64_t>(stride.step), stride.count - 1, &distance)) {
    return false;
  }
  // A last range that would lie below 0 wraps around to beyond the limit.
  const uint64_t last = stride.start + distance;
  const uint64_t highest = std::max(stride.start, last);
  if (!RangeFits(highest, stride.size, kLimit)) return false;
  if (size == 0 || stride.step == stride.size) return Add(size == 0 ? highest : stride.start, size);
  lowest_ = std::min({lowest_, stride.start, last});
  end_ = std::max(end_, highest + stride.size);
  AppendStride(stride);
  size_ += size;
  return true;
}

void RangeList::AppendRange(uint64_t offset, uint64_t size) {
  if (entries_.empty()) return AppendStride({offset, size, 0, 1});
  Stride& last = entries_.back().stride;
  const uint64_t previous = last.start + last.step * (last.count - 1);
  if (offset == previous + last.size) {
    if (last.count == 1) {
      last.size += size;
    } else {
      // The previous range grows, so it leaves its stride.
      --last.count;
      entries_.push_back({{previous, last.size + size, 0, 1}, size_ - last.size});
    }
  } else if (size == last.size && (last.count == 1 || offset == previous + last.step)) {
    last.step = offset - previous;
    ++last.count;
    ++ranges_;
  } else {
    AppendStride({offset, size, 0, 1});
  }
}

void RangeList::AppendStride(const Stride& stride) {
  entries_.push_back({stride, size_});
  ranges_ += stride.count;
}

void RangeList::AddPart(const RangeList& other, uint64_t position, uint64_t size) {
  WEFT_CHECK(RangeFits(position, size, other.size_));
  if (size == 0) return;
  for (const Entry* entry = other.EntryAt(position); size != 0;) {
    const Stride& stride = entry->stride;
    const uint64_t index = (position - entry->position) / stride.size;
    const uint64_t skipped = (position - entry->position) % stride.size;
    const uint64_t start = stride.start + index * stride.step;
    Stride part{start, stride.size, stride.step,
                std::min(stride.count - index, size / stride.size)};
    if (skipped != 0 || part.count == 0) {
      part = {start + skipped, std::min(size, stride.size - skipped), 0, 1};
    }
    WEFT_CHECK(Add(part));
    position += part.size * part.count;
    size -= part.size * part.count;
    if (position == entry->position + stride.size * stride.count) ++entry;
  }
}

void RangeList::Clear() {
  constexpr size_t kEntriesKept = 16 * kKiB / sizeof(Entry);
  if (entries_.capacity() > kEntriesKept) entries_ = std::vector<Entry>();
  entries_.clear();
  size_ = end_ = ranges_ = 0;
  lowest_ = kLimit;
}

uint64_t RangeList::BytesInStrides(uint64_t position, size_t strides) const {
  if (entries_.size() <= strides) return size_ - position;
  const size_t beyond = EntryAt(position) - entries_.data() + strides;
  return (beyond < entries_.size() ? entries_[beyond].position : size_) - position;
}

uint64_t RangeList::BytesInRanges(uint64_t position, uint64_t ranges, uint64_t most) const {
  if (ranges_ <= ranges) return most;
  uint64_t end = position;
  for (const Entry* entry = EntryAt(position); end - position < most && ranges != 0; ++entry) {
    const Stride& stride = entry->stride;
    const uint64_t passed = end == entry->position ? 0 : (end - entry->position) / stride.size;
    const uint64_t count = std::min(stride.count - passed, ranges);
    end = entry->position + (passed + count) * stride.size;
    ranges -= count;
  }
  return std::min(end - position, most);
}

const RangeList::Entry* RangeList::EntryAt(uint64_t position) const {
  const auto begins_by_then = [position](const Entry& entry) { return entry.position <= position; };
  return &*(std::partition_point(entries_.begin(), entries_.end(), begins_by_then) - 1);
}

RangeList::Cursor RangeList::At(uint64_t position) const {
  Cursor cursor(0, 0);
  if (position == size_) return cursor;
  cursor.entry_ = EntryAt(position);
  const Stride& stride = cursor.entry_->stride;
  const uint64_t index = (position - cursor.entry_->position) / stride.size;
  const uint64_t skipped = (position - cursor.entry_->position) % stride.size;
  cursor.offset_ = stride.start + index * stride.step + skipped;
  cursor.left_ = stride.size - skipped;
  cursor.ranges_left_ = stride.count - index - 1;
  return cursor;
}

}  // namespace weft
