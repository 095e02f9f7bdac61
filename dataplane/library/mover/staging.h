// The uplink's staging area, through which ordinary memory reaches the gateway.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "dataplane/base/clock.h"
#include "dataplane/formats/uplink_layout.h"
#include "dataplane/library/channel/library_routes.h"
#include "dataplane/library/channel/path_window.h"
#include "dataplane/library/channel/spare_pages.h"
#include "dataplane/memory/staging_map.h"

namespace weft {

struct StagedSpan {
  uint64_t offset = 0;  // In the staging area.
  uint64_t length = 0;
  bool announced = false;  // It is for an envelope, which may wait for ever.
};

// What one user of a route holds of the staging area, and how much that route's path is worth.
class StagingAccount {
 public:
  explicit StagingAccount(const LibraryRoute& route) : route_(route) {}

  uint64_t moving() const { return moving_; }
  uint64_t held() const { return moving_ + announced_; }
  // The bytes that may be added to `bytes` that are held already.
  uint64_t RoomBeyond(uint64_t bytes);

  void Add(const StagedSpan& span) { (span.announced ? announced_ : moving_) += span.length; }
  void Remove(const StagedSpan& span) {
    (span.announced ? announced_ : moving_) -= span.length;
    path_.Count(span.length);
  }

 private:
  const LibraryRoute& route_;
  PathWindow path_;
  uint64_t moving_ = 0;
  uint64_t announced_ = 0;
};

// Hands out the area by bytes to all of an endpoint's peers. It uses the lowest addresses, so that
// few pages exist and those stay in the cache. When it is idle, only the first chunk keeps its
// pages.
class Staging {
 public:
  // Longer transfers go in pieces of this size, so that copying one overlaps moving another.
  static constexpr uint64_t kPieceBytes = UplinkLayout::kStagingChunkBytes;

  // `trimmer` may be null.
  Staging(UplinkLayout layout, int fd, Trimmer* trimmer);

  // Gives `wanted` bytes, or kPieceBytes if that is less. An account's first piece is given
  // whatever others hold, so a stalled peer cannot starve the rest. A program that is short of
  // memory makes do with the pages that it has.
  std::optional<StagedSpan> Acquire(StagingAccount& account, uint64_t wanted);
  // Gives up to `wanted` bytes for an envelope, out of what the moving ones can spare.
  std::optional<StagedSpan> AcquireAnnounced(StagingAccount& account, uint64_t wanted);
  // The span must have left its account.
  void Release(const StagedSpan& span);
  std::byte* At(uint64_t offset) const { return map_.At(offset); }

  uint64_t bytes_in_use() const { return in_use_; }

 private:
  uint64_t shared_bytes() const;
  // Both look from the chunk `first` on, and return an offset.
  std::optional<uint64_t> FindUnits(size_t first, uint64_t bytes);
  std::optional<uint64_t> FindChunks(size_t first, size_t count);
  // Puts the chunks before `end` into circulation. False if there is no memory for them.
  bool Grow(size_t end);
  bool MakePages(uint64_t offset);
  StagedSpan Give(StagingAccount& account, const StagedSpan& span);
  void Flip(const StagedSpan& span);

  StagingMap map_;
  int fd_;
  std::vector<uint64_t> chunks_;  // For each chunk in circulation, a bit for each unit in use.
  uint64_t in_use_ = 0;
  Instant next_growth_;  // After a failure to get memory.
  SparePages spare_;     // Of the chunks after the first.
};

}  // namespace weft
