#include "dataplane/library/buffers/payload.h"

#include <atomic>
#include <cstring>
#include <utility>

#include "dataplane/base/text.h"

namespace weft {

Payload::Lists& Payload::lists() {
  if (lists_ == nullptr) lists_ = std::make_unique<Lists>();
  return *lists_;
}

void Payload::AddSegment(MutableBytes bytes, std::shared_ptr<RegisteredMemory> registration) {
  scattered_ = true;
  lists().segments.push_back({bytes, size, std::move(registration)});
  size += bytes.size();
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
  Recycle(kept->copy);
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
  if (scattered_) {
    for (Segment& segment : lists_->segments) segment.region = regions.Find(segment.bytes);
  } else {
    region = regions.Find({data, length});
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

template <typename Void>
Result<uint64_t> TotalSize(const BasicBuffers<Void>& buffers) {
  if (buffers.pieces().size() > kMaxPieces) {
    return Status(
        ErrorCode::kInvalidArgument,
        Concat("a list has ", kMaxPieces, " buffers at most, not ", buffers.pieces().size()));
  }
  uint64_t size = 0;
  for (const BasicBuffer<Void>& piece : buffers.pieces()) {
    if (piece.data() == nullptr && piece.size() != 0) {
      return Status(ErrorCode::kInvalidArgument,
                    Concat("the buffer is null but has a size of ", piece.size(), " bytes"));
    }
    if (!RangeFits(size, piece.size(), INT64_MAX)) {
      return Status(ErrorCode::kInvalidArgument,
                    Concat("a buffer of ", piece.size(), " bytes is larger than any memory"));
    }
    size += piece.size();
  }
  return size;
}
template Result<uint64_t> TotalSize(const Buffers&);
template Result<uint64_t> TotalSize(const ConstBuffers&);

}  // namespace weft
