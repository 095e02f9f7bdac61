#include "dataplane/library/buffers/payload.h"

#include <atomic>
#include <cstring>
#include <string_view>
#include <type_traits>
#include <utility>

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"

namespace weft {

Payload::Lists& Payload::lists() {
  if (lists_ == nullptr) lists_ = std::make_unique<Lists>();
  return *lists_;
}

void Payload::AddSegment(std::byte* base, const Stride& stride, RegisteredMemory* registration) {
  scattered_ = true;
  const uint64_t total = stride.size * stride.count;
  const bool has_gaps = stride.count != 1 && stride.step != stride.size;
  lists().segments.push_back({.bytes = {base + stride.start, has_gaps ? stride.size : total},
                              .step = has_gaps ? stride.step : 0,
                              .count = has_gaps ? stride.count : 1,
                              .start = size,
                              .registration = registration});
  size += total;
}

void Payload::AddRegistered(const std::shared_ptr<RegisteredMemory>& registration,
                            const Stride& stride) {
  std::byte* const base = registration->bytes.data();
  if (!scattered_ || lists_->segments.back().registration != registration.get()) {
    lists().registrations.push_back(registration);
  } else if (Segment& last = lists_->segments.back();
             (last.count | stride.count) == 1 &&
             last.bytes.data() + last.bytes.size() == base + stride.start) {
    last.bytes = {last.bytes.data(), last.bytes.size() + stride.size};
    size += stride.size;
    return;
  }
  AddSegment(base, stride, registration.get());
}

size_t Payload::SegmentAt(uint64_t offset) const {
  const std::vector<Segment>& segments = lists_->segments;
  // Most visits go on where the one before ended.
  const size_t near_end = std::min(lists_->last_used + 2, segments.size());
  for (size_t index = lists_->last_used; index < near_end; ++index) {
    if (segments[index].start <= offset && offset < segments[index].end()) return index;
  }
  const auto starts_in_time = [&](const Segment& segment) { return segment.start <= offset; };
  return std::ranges::partition_point(segments, starts_in_time) - segments.begin() - 1;
}

void Payload::KeepCopy() {
  std::vector<std::byte>& copy = lists().copy;
  copy.resize(size);
  CopyOut(0, copy);
  lists_->segments.clear();
  scattered_ = false;
  data = copy.data();
}

void Payload::Clear() {
  std::unique_ptr<Lists> kept = std::move(lists_);
  *this = {};
  if (kept == nullptr) return;
  Recycle(kept->segments);
  Recycle(kept->registrations);
  Recycle(kept->regions);
  Recycle(kept->copy);
  kept->last_used = 0;
  lists_ = std::move(kept);
}

bool Payload::FindSources(RegionFinder& regions) {
  FindDestinations(regions);
  const auto note = [this](auto& source) {
    if (source.region == nullptr) return;
    source.generation = source.region->generation();
    from_regions_ = true;
  };
  note(*this);
  if (scattered_) std::ranges::for_each(lists_->segments, note);
  return SourcesAreIntact();
}

void Payload::FindDestinations(RegionFinder& regions) {
  if (!scattered_) {
    region = regions.Find({data, length});
    return;
  }
  const RegionHandle* last = nullptr;
  for (Segment& segment : lists_->segments) {
    if (last == nullptr || !last->Holds(segment.extent())) {
      std::shared_ptr<const RegionHandle> found = regions.Find(segment.extent());
      last = found.get();
      if (last != nullptr) lists_->regions.push_back(std::move(found));
    }
    segment.region = last;
  }
}

bool Payload::SourcesAreIntact() const {
  if (!from_regions_) return true;
  std::atomic_thread_fence(std::memory_order_acquire);
  const auto intact = [](const auto& source) {
    return source.region == nullptr || source.region->memory.IsWholeIn(source.generation);
  };
  return scattered_ ? std::ranges::all_of(lists_->segments, intact) : intact(*this);
}

bool Payload::MayPassOn(uint64_t end) {
  if (end != length || SourcesAreIntact()) return true;
  trouble = Trouble::kRefilled;
  return false;
}

// Both copies use memmove, because a buffer may lie in the very region that it is copied to.
bool Payload::CopyIn(uint64_t offset, ConstBytes from) {
  return ForEachPiece(offset, from.size(), [&](MutableBytes piece, uint64_t done) {
    std::memmove(piece.data(), from.data() + done, piece.size());
  });
}

bool Payload::CopyOut(uint64_t offset, MutableBytes to) {
  return ForEachPiece(offset, to.size(), [&](MutableBytes piece, uint64_t done) {
    std::memmove(to.data() + done, piece.data(), piece.size());
  });
}

Result<uint64_t> ExtentOf(const Stride& stride, bool is_written) {
  const auto invalid = [&](std::string_view trouble) {
    return Status(ErrorCode::kInvalidArgument,
                  Concat("a stride of ", stride.count, " pieces of ", stride.size, " bytes, ",
                         stride.step, " apart from ", stride.start, " on, ", trouble));
  };
  if (stride.size == 0 || stride.count == 0) return invalid("is empty");
  uint64_t total = 0;
  uint64_t last = 0;
  if (__builtin_mul_overflow(stride.size, stride.count, &total) || total > INT64_MAX ||
      __builtin_mul_overflow(stride.step, stride.count - 1, &last) ||
      !RangeFits(last, stride.size, UINT64_MAX - stride.start)) {
    return invalid("is larger than any memory");
  }
  if (is_written && stride.count > 1 && stride.step < stride.size) {
    return invalid("cannot be written to, as its pieces overlap");
  }
  return last + stride.size;
}

namespace {

template <typename Void>
Status CheckNotNull(BasicBuffer<Void> buffer) {
  if (buffer.data() != nullptr || buffer.size() == 0) return {};
  return {ErrorCode::kInvalidArgument,
          Concat("the buffer is null but has a size of ", buffer.size(), " bytes")};
}

template <typename Void>
Status CheckStridedBuffer(const BasicStridedBuffer<Void>& buffer) {
  WEFT_RETURN_IF_ERROR(CheckNotNull(buffer.memory));
  WEFT_ASSIGN_OR_RETURN(const uint64_t extent, ExtentOf(buffer.stride, !std::is_const_v<Void>));
  if (RangeFits(buffer.stride.start, extent, buffer.memory.size())) return {};
  return {ErrorCode::kOutOfRange,
          Concat("a stride that ends at byte ", buffer.stride.start + extent,
                 " lies outside its buffer, which has ", buffer.memory.size())};
}

}  // namespace

template <typename Void>
Result<uint64_t> TotalSize(const BasicBuffers<Void>& buffers) {
  if (const size_t count = buffers.pieces().size() + buffers.strides().size(); count > kMaxPieces) {
    return Status(ErrorCode::kInvalidArgument,
                  Concat("a list has ", kMaxPieces, " buffers at most, not ", count));
  }
  const auto too_large = [](uint64_t bytes) {
    return Status(ErrorCode::kInvalidArgument,
                  Concat("a buffer of ", bytes, " bytes is larger than any memory"));
  };
  uint64_t size = 0;
  for (const BasicBuffer<Void>& piece : buffers.pieces()) {
    WEFT_RETURN_IF_ERROR(CheckNotNull(piece));
    if (!RangeFits(size, piece.size(), INT64_MAX)) return too_large(piece.size());
    size += piece.size();
  }
  for (const BasicStridedBuffer<Void>& strided : buffers.strides()) {
    WEFT_RETURN_IF_ERROR(CheckStridedBuffer(strided));
    const uint64_t bytes = strided.stride.size * strided.stride.count;
    if (!RangeFits(size, bytes, INT64_MAX)) return too_large(bytes);
    size += bytes;
  }
  return size;
}
template Result<uint64_t> TotalSize(const Buffers&);
template Result<uint64_t> TotalSize(const ConstBuffers&);

}  // namespace weft
