#include "dataplane/library/core/op.h"

#include <cstring>
#include <utility>

namespace weft {
namespace {

// Empties a list, and frees it if an unusual operation made it long.
template <typename T>
void Recycle(std::vector<T>& list) {
  constexpr size_t kBytesKept = 16 * kKiB;
  if (list.capacity() * sizeof(T) > kBytesKept) list = std::vector<T>();
  list.clear();
}

}  // namespace

void ApplyAtomicPart(AtomicSpec spec, MutableBytes part, uint64_t done, const std::byte* inputs,
                     uint64_t size, std::byte* results) {
  ApplyAtomic(spec, part.data(), part.size(), spec.op != AtomicOp::kRead ? inputs + done : nullptr,
              Compares(spec.op) ? inputs + size + done : nullptr,
              spec.fetches != 0 ? results + done : nullptr);
}

void Op::AddSegment(MutableBytes bytes, std::shared_ptr<RegisteredMemory> registration) {
  scattered = true;
  Lists().segments.push_back({bytes, buffer_size, std::move(registration)});
  buffer_size += bytes.size();
}

void Op::KeepCopy() {
  std::vector<std::byte>& copy = Lists().copy;
  copy.resize(buffer_size);
  CopyOut(0, copy);
  lists->segments.clear();
  scattered = false;
  buffer = copy.data();
}

bool Op::NoteSources(RegionFinder& regions) {
  if (scattered) {
    for (Segment& segment : lists->segments) {
      segment.region = regions.Find(segment.bytes);
      if (segment.region == nullptr) continue;
      segment.generation = segment.region->generation();
      from_regions = true;
    }
  } else {
    region = regions.Find({buffer, length});
    from_regions = region != nullptr;
    if (from_regions) generation = region->generation();
  }
  return !from_regions || SourcesAreIntact();
}

bool Op::MayPassOn(uint64_t end) {
  refilled = end == length && !SourcesAreIntact();
  return !refilled;
}

bool Op::SourcesAreIntact() const {
  std::atomic_thread_fence(std::memory_order_acquire);
  const auto intact = [](const auto& source) {
    return source.region == nullptr ||
           source.region->memory.stamp() == StampOf(source.generation, /*whole=*/true);
  };
  return scattered ? std::ranges::all_of(lists->segments, intact) : intact(*this);
}

void Op::Clear() {
  if (lists != nullptr) {
    Recycle(lists->segments);
    Recycle(lists->ranges);
    Recycle(lists->inputs);
    Recycle(lists->copy);
  }
  *this = {.id = id, .lists = std::move(lists)};
}

// These two use memmove because a buffer may lie in the very region that it is copied to.
bool Op::CopyIn(uint64_t offset, ConstBytes from) {
  return ForEachPiece(offset, from.size(), [&](MutableBytes piece, uint64_t done) {
    std::memmove(piece.data(), from.data() + done, piece.size());
  });
}

bool Op::CopyOut(uint64_t offset, MutableBytes to) {
  return ForEachPiece(offset, to.size(), [&](MutableBytes piece, uint64_t done) {
    std::memmove(to.data() + done, piece.data(), piece.size());
  });
}

}  // namespace weft
