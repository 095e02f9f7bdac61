#include "dataplane/library/mover/staging.h"

#include <algorithm>
#include <bit>

namespace weft {
namespace {

constexpr uint64_t kChunkBytes = UplinkLayout::kStagingChunkBytes;
constexpr uint64_t kUnitBytes = kChunkBytes / 64;
// The least keeps a short path busy and stays in the cache. The most does so for 20 ms.
constexpr uint64_t kLeastWindow = 2 * kMiB;
constexpr uint64_t kLargestWindow = 16 * kMiB;
// Beyond this, an endpoint gives only first pieces.
constexpr uint64_t kMostSharedBytes = 32 * kMiB;
constexpr Duration kGrowthRetryInterval = std::chrono::milliseconds(10);

uint64_t UnitsOf(uint64_t bytes) { return RoundUp(bytes, kUnitBytes) / kUnitBytes; }

// Returns a word with a bit wherever `count` bits in a row of `free` begin.
uint64_t StartsOfRuns(uint64_t free, uint64_t count) {
  for (uint64_t known = 1; known < count && free != 0;) {
    const uint64_t step = std::min(known, count - known);
    free &= free >> step;
    known += step;
  }
  return free;
}

}  // namespace

uint64_t StagingAccount::RoomBeyond(uint64_t bytes) {
  // A span is held for two round trips: one that tells of it, and one that moves it.
  const uint64_t window =
      std::clamp(2 * path_.Update(Now(), route_.round_trip), kLeastWindow, kLargestWindow);
  return window - std::min(window, bytes);
}

Staging::Staging(UplinkLayout layout, int fd, Trimmer* trimmer)
    : map_(layout, fd), fd_(fd), spare_(trimmer, [this, layout](size_t bytes) {
        // A device would go on using the old pages.
        if (layout.header().staging_may_be_pinned.load()) return false;
        for (uint64_t at = kChunkBytes; at <= bytes; at += kChunkBytes) {
          DiscardPages({map_.At(at), kChunkBytes});
        }
        return true;
      }) {}

uint64_t Staging::shared_bytes() const { return std::min(kMostSharedBytes, map_.size() / 2); }

std::optional<StagedSpan> Staging::Acquire(StagingAccount& account, uint64_t wanted) {
  const uint64_t length = std::min(wanted, kPieceBytes);
  const uint64_t moving = account.moving();
  if (moving != 0 && in_use_ + length > shared_bytes()) return std::nullopt;
  // The first test spares a light load the clock.
  if (moving + length > kLeastWindow && account.RoomBeyond(moving) < length) return std::nullopt;
  const std::optional<uint64_t> offset = FindUnits(0, length);
  if (!offset) return std::nullopt;
  return Give(account, {*offset, length});
}

std::optional<StagedSpan> Staging::AcquireAnnounced(StagingAccount& account, uint64_t wanted) {
  const uint64_t spare = shared_bytes() - std::min(shared_bytes(), in_use_ + shared_bytes() / 4);
  // Half of the window at most, so that the next message is copied while this one moves.
  const uint64_t most =
      std::min({spare, account.RoomBeyond(account.held()), account.RoomBeyond(0) / 2});
  uint64_t length = wanted <= most ? wanted : most - most % kChunkBytes;
  // The first chunk is left to pieces, which must move even if no more memory is to be had.
  for (; length != 0; length = length / 2 / kChunkBytes * kChunkBytes) {
    const std::optional<uint64_t> offset =
        length <= kChunkBytes ? FindUnits(1, length)
                              : FindChunks(1, RoundUp(length, kChunkBytes) / kChunkBytes);
    if (offset) return Give(account, {*offset, length, true});
  }
  return std::nullopt;
}

std::optional<uint64_t> Staging::FindUnits(size_t first, uint64_t bytes) {
  for (size_t chunk = first; Grow(chunk + 1); ++chunk) {
    if (const uint64_t starts = StartsOfRuns(~chunks_[chunk], UnitsOf(bytes))) {
      return chunk * kChunkBytes + std::countr_zero(starts) * kUnitBytes;
    }
  }
  return std::nullopt;
}

std::optional<uint64_t> Staging::FindChunks(size_t first, size_t count) {
  for (size_t chunk = first; (chunk + 1) * kChunkBytes <= shared_bytes(); ++chunk) {
    if (StagingMap::StartsPart(chunk * kChunkBytes)) first = chunk;
    if (chunk < chunks_.size() && chunks_[chunk] != 0) {
      first = chunk + 1;
    } else if (chunk + 1 - first == count) {
      return Grow(chunk + 1) ? std::optional(first * kChunkBytes) : std::nullopt;
    }
  }
  return std::nullopt;
}

bool Staging::Grow(size_t end) {
  while (chunks_.size() < end) {
    const uint64_t offset = chunks_.size() * kChunkBytes;
    if ((offset == 0 || offset > spare_.Use()) && !MakePages(offset)) return false;
    chunks_.push_back(0);
  }
  return true;
}

bool Staging::MakePages(uint64_t offset) {
  if (offset == map_.size() || RoughlyNow() < next_growth_) return false;
  // Allocating charges the pages to us and not to the gateway, and no touch can then raise SIGBUS.
  if (!map_.Reach(offset, kChunkBytes).ok() ||
      !AllocatePages(fd_, UplinkLayout::kStagingOffset + offset, kChunkBytes).ok()) {
    next_growth_ = RoughlyNow() + kGrowthRetryInterval;
    return false;
  }
  if (offset != 0) spare_.GrewTo(offset);
  return true;
}

StagedSpan Staging::Give(StagingAccount& account, const StagedSpan& span) {
  Flip(span);
  account.Add(span);
  in_use_ += span.length;
  return span;
}

void Staging::Release(const StagedSpan& span) {
  Flip(span);
  in_use_ -= span.length;
  if (in_use_ == 0 && chunks_.size() > 1) {
    chunks_.resize(1);
    spare_.Rest();
  }
}

void Staging::Flip(const StagedSpan& span) {
  const uint64_t end = span.offset / kUnitBytes + UnitsOf(span.length);
  for (uint64_t unit = span.offset / kUnitBytes; unit < end; unit = RoundUp(unit + 1, 64)) {
    const uint64_t count = std::min(end - unit, 64 - unit % 64);
    chunks_[unit / 64] ^= ~uint64_t{0} >> (64 - count) << unit % 64;
  }
}

}  // namespace weft
