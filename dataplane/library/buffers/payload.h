// The program's memory as operations see it: the regions and registrations that it holds, and each
// operation's buffers within those.
//
// May use: api/include, dataplane/base, dataplane/formats, dataplane/memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "dataplane/library/buffers/region_handle.h"
#include "dataplane/library/buffers/registered_memory.h"
#include "weft/buffer.h"

namespace weft {

// Part of a scattered payload: one piece, or a stride of them. The payload keeps what it points to.
struct Segment {
  MutableBytes bytes;  // The first piece.
  uint64_t step = 0;
  uint64_t count = 1;
  uint64_t start = 0;                        // Its offset within the payload.
  RegisteredMemory* registration = nullptr;  // Set if a peer's request names the memory.
  const RegionHandle* region = nullptr;      // Set if it lies in a region.
  uint64_t generation = 0;                   // `region`'s, if the bytes are read from there.

  uint64_t end() const { return start + bytes.size() * count; }
  // All from its first byte to its last.
  MutableBytes extent() const { return {bytes.data(), (count - 1) * step + bytes.size()}; }
};

// The local memory of one operation, and who else can reach that memory at the moment.
class Payload {
 public:
  template <typename Void>
  void SetBuffers(const BasicBuffers<Void>& buffers);
  // Adds a stride that has been checked, and whose `start` counts from the registration's first
  // byte.
  void AddRegistered(const std::shared_ptr<RegisteredMemory>& registration, const Stride& stride);
  // Replaces the buffers with a copy of their bytes, so that the program may reuse them.
  void KeepCopy();
  // Makes it as new, but keeps the room of its lists, so that a steady load allocates nothing.
  void Clear();

  bool scattered() const { return scattered_; }
  std::span<const Segment> segments() const {
    return scattered_ ? std::span(lists_->segments) : std::span<Segment>();
  }

  // Those that its segments lie in. One may come more than once.
  std::span<const std::shared_ptr<RegisteredMemory>> registrations() const {
    if (!scattered_) return {};
    return lists_->registrations;
  }

  // Finds the regions that hold the memory, so that others can read it in place, and notes their
  // generations. False if one of those regions is not whole.
  bool FindSources(RegionFinder& regions);
  // Whether no fill has touched those regions since.
  bool SourcesAreIntact() const;
  // Finds the regions that hold the memory, so that the gateway can fill it in place.
  void FindDestinations(RegionFinder& regions);
  // Where `data` lies in `region`, in the generation that FindSources noted.
  uint64_t OffsetInRegion() const { return RegionOffset::In(generation, region->OffsetOf(data)); }

  // Calls visit(memory, bytes before it) over a range. Returns false, having set `trouble`, if a
  // registration has closed or a source was refilled.
  template <typename Visit>
  bool ForEachPiece(uint64_t offset, uint64_t bytes, Visit visit);
  bool CopyIn(uint64_t offset, ConstBytes from);
  bool CopyOut(uint64_t offset, MutableBytes to);

  std::byte* data = nullptr;  // Null if it is scattered.
  uint64_t size = 0;
  uint64_t length = 0;   // How many bytes are to move, which is at most `size`.
  uint64_t covered = 0;  // How many of those the loans so far have covered.
  std::shared_ptr<const RegionHandle> region;  // The one that holds `data`, if any does.
  uint64_t generation = 0;                     // `region`'s, if the bytes are read from there.
  uint32_t loans = 0;                          // Loans that the peer has yet to return.
  uint32_t commands = 0;  // Copies and fences during which the gateway may touch the memory.
  enum class Trouble : uint8_t { kNone, kRegistrationClosed, kRefilled };
  Trouble trouble = Trouble::kNone;

 private:
  struct Lists {
    std::vector<Segment> segments;
    std::vector<std::shared_ptr<RegisteredMemory>> registrations;
    std::vector<std::shared_ptr<const RegionHandle>> regions;
    std::vector<std::byte> copy;
    size_t last_used = 0;  // The segment in which the latest visit ended.
  };

  Lists& lists();
  void AddSegment(std::byte* base, const Stride& stride, RegisteredMemory* registration = nullptr);
  // The index of the segment that holds the byte at `offset`.
  size_t SegmentAt(uint64_t offset) const;
  // Visits the segment's bytes from `skip` on, until `done` reaches `bytes`. Returns the new
  // `done`.
  template <typename Visit>
  static uint64_t VisitSegment(const Segment& segment, uint64_t skip, uint64_t done, uint64_t bytes,
                               Visit& visit);
  // The last piece is held back if a source was refilled, since no peer can succeed without it.
  bool MayPassOn(uint64_t end);

  bool scattered_ = false;
  bool from_regions_ = false;
  std::unique_ptr<Lists> lists_;
};

// Empties a list that is kept for the next operation, and frees it if this one made it long.
template <typename T>
void Recycle(std::vector<T>& list) {
  constexpr size_t kBytesKept = 16 * kKiB;
  if (list.capacity() * sizeof(T) > kBytesKept) list = std::vector<T>();
  list.clear();
}

// Checks a stride that a program or a peer gave, and returns the bytes from its first to its last.
// Their end, and the sum of its pieces' sizes, then fit 64 and 63 bits.
Result<uint64_t> ExtentOf(const Stride& stride, bool is_written);

// Checks a program's buffers, and returns the sum of their sizes.
template <typename Void>
Result<uint64_t> TotalSize(const BasicBuffers<Void>& buffers);

template <typename Void>
void Payload::SetBuffers(const BasicBuffers<Void>& buffers) {
  const auto pieces = buffers.pieces();
  if (pieces.size() == 1) {
    data = const_cast<std::byte*>(pieces[0].data());
    size = pieces[0].size();
    return;
  }
  for (const BasicBuffer<Void>& piece : pieces) {
    AddSegment(const_cast<std::byte*>(piece.data()), {.size = piece.size(), .count = 1});
  }
  for (const BasicStridedBuffer<Void>& strided : buffers.strides()) {
    AddSegment(const_cast<std::byte*>(strided.memory.data()), strided.stride);
  }
  // A stride with no gaps is one buffer, which moves in more ways.
  if (lists_->segments.size() == 1 && lists_->segments[0].count == 1) {
    data = lists_->segments[0].bytes.data();
    lists_->segments.clear();
    scattered_ = false;
  }
}

template <typename Visit>
uint64_t Payload::VisitSegment(const Segment& segment, uint64_t skip, uint64_t done, uint64_t bytes,
                               Visit& visit) {
  const uint64_t size = segment.bytes.size();
  const uint64_t end = done + std::min(size * segment.count - skip, bytes - done);
  if (done == end) return done;
  uint64_t index = skip < size ? 0 : skip / size;
  for (skip -= index * size; done != end; skip = 0, ++index) {
    const uint64_t length = std::min(size - skip, end - done);
    visit(MutableBytes(segment.bytes.data() + index * segment.step + skip, length), done);
    done += length;
  }
  return done;
}

template <typename Visit>
bool Payload::ForEachPiece(uint64_t offset, uint64_t bytes, Visit visit) {
  if (bytes == 0) return true;
  if (!scattered_) {
    visit(MutableBytes(data + offset, bytes), uint64_t{0});
    return !from_regions_ || MayPassOn(offset + bytes);
  }
  const Segment* segment = &lists_->segments[SegmentAt(offset)];
  for (uint64_t done = 0; done < bytes;) {
    // One use covers all the neighbouring segments of a registration.
    RegisteredMemory* const registration = segment->registration;
    const RegisteredMemory::Use use(registration);
    if (!use.valid()) {
      trouble = Trouble::kRegistrationClosed;
      return false;
    }
    for (; done < bytes && segment->registration == registration; ++segment) {
      done = VisitSegment(*segment, offset + done - segment->start, done, bytes, visit);
    }
  }
  lists_->last_used = segment - lists_->segments.data() - 1;
  return !from_regions_ || MayPassOn(offset + bytes);
}

}  // namespace weft
