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

// One piece of a scattered payload.
struct Segment {
  MutableBytes bytes;
  uint64_t start = 0;                              // Its offset within the payload.
  std::shared_ptr<RegisteredMemory> registration;  // Set if a peer's request names the memory.
  std::shared_ptr<const RegionHandle> region;      // Set if it lies in a region.
  uint64_t generation = 0;                         // `region`'s, if the bytes are read from there.

  uint64_t end() const { return start + bytes.size(); }
};

// The local memory of one operation, and who else can reach that memory at the moment.
class Payload {
 public:
  template <typename Void>
  void SetBuffers(const BasicBuffers<Void>& buffers);
  void AddSegment(MutableBytes bytes, std::shared_ptr<RegisteredMemory> registration = nullptr);
  // Replaces the buffers with a copy of their bytes, so that the program may reuse them.
  void KeepCopy();
  // Makes it as new, but keeps the room of its lists, so that a steady load allocates nothing.
  void Clear();

  bool scattered() const { return scattered_; }
  std::span<const Segment> segments() const {
    return scattered_ ? std::span(lists_->segments) : std::span<Segment>();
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
    std::vector<std::byte> copy;
  };

  Lists& lists();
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
    AddSegment({const_cast<std::byte*>(piece.data()), piece.size()});
  }
}

template <typename Visit>
bool Payload::ForEachPiece(uint64_t offset, uint64_t bytes, Visit visit) {
  if (bytes == 0) return true;
  if (!scattered_) {
    visit(MutableBytes(data + offset, bytes), uint64_t{0});
    return !from_regions_ || MayPassOn(offset + bytes);
  }
  auto segment = std::partition_point(lists_->segments.begin(), lists_->segments.end(),
                                      [&](const Segment& s) { return s.start <= offset; });
  --segment;
  for (uint64_t done = 0; done < bytes; ++segment) {
    const MutableBytes rest = segment->bytes.subspan(offset + done - segment->start);
    const MutableBytes piece = rest.first(std::min<uint64_t>(rest.size(), bytes - done));
    if (piece.empty()) continue;
    const RegisteredMemory::Use use(segment->registration.get());
    if (!use.valid()) {
      trouble = Trouble::kRegistrationClosed;
      return false;
    }
    visit(piece, done);
    done += piece.size();
  }
  return !from_regions_ || MayPassOn(offset + bytes);
}

}  // namespace weft
