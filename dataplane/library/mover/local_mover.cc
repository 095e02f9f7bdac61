#include "dataplane/library/mover/local_mover.h"

#include <sys/mman.h>

#include <algorithm>
#include <functional>

namespace weft {
namespace {

constexpr size_t kMaxSharedRegions = 1024;
// How long the memory of a region that its owner closed may stay mapped in a sleeping peer.
constexpr Duration kUnmapInterval = std::chrono::seconds(1);

// A packet on the pair's socket, with the region's descriptor.
struct SharedRegion {
  RegionKey key;
  uint64_t size;
};

}  // namespace

LocalMover::LocalMover(LocalChannel& channel, SleepState& sleep)
    : channel_(channel), sleep_(sleep) {
  channel_.OnPacket(std::bind_front(&LocalMover::OnPacket, this));
}

bool LocalMover::Share(const std::shared_ptr<const RegionHandle>& region) {
  // A region that was closed and opened again may have other memory under the same key.
  if (const auto shared = shared_with_peer_.find(region->key); shared != shared_with_peer_.end()) {
    if (!shared->second.expired()) return true;
    shared_with_peer_.erase(shared);
  }
  if (shared_with_peer_.size() >= kMaxSharedRegions) return false;
  const SharedRegion shared{region->key, region->size};
  const std::string_view packet(reinterpret_cast<const char*>(&shared), sizeof shared);
  const int fd = region->fd.get();
  if (!SendPacket(channel_.socket(), packet, {&fd, 1}).ok()) return false;
  shared_with_peer_.emplace(region->key, region);
  return true;
}

void LocalMover::OnPacket(const Packet& packet) {
  ConstBytes bytes = std::as_bytes(std::span(packet.bytes));
  SharedRegion region{};
  // Another domain's file could be truncated under us, so we never map one.
  if (!channel_.pairing().same_domain || packet.fds.size() != 1 || !Take(bytes, region)) return;
  if (shared_by_peer_.size() >= kMaxSharedRegions) return;
  Result<MemoryObject> memory = MemoryObject::MapRegion(packet.fds[0].get(), region.size);
  if (!memory.ok()) return;
  // The program never asked for this memory, so its core dumps and its children do without.
  for (const int advice : {MADV_DONTDUMP, MADV_DONTFORK}) {
    madvise(memory->mapping()->data(), memory->mapping()->size(), advice);
  }
  shared_by_peer_.insert_or_assign(region.key, *std::move(memory));
}

std::optional<Loan> LocalMover::LendInPlace(Payload& source, bool announcing) {
  // A descriptor opens the whole region, so it goes only to those who could open it by name.
  const bool allowed =
      channel_.pairing().same_domain && source.region && source.region->domain_may_map;
  if (!announcing || !allowed || !Share(source.region)) return std::nullopt;
  return Loan{source.region->key, source.OffsetInRegion(), source.length};
}

std::optional<Loan> LocalMover::LendCopy(Payload& source) {
  const uint32_t freed = channel_.theirs().slots_freed.load(std::memory_order_acquire);
  if (slots_filled_ - freed >= PairLayout::kSlots) return std::nullopt;
  const Loan loan{.offset = slots_filled_ % PairLayout::kSlots * PairLayout::kSlotBytes,
                  .length = std::min(PairLayout::kSlotBytes, source.length - source.covered)};
  std::byte* const slot = BounceBuffer(channel_.pairing().side) + loan.offset;
  const auto copy = [&](ConstBytes piece, uint64_t done) {
    copy_(slot + done, piece.data(), piece.size());
  };
  if (!source.ForEachPiece(source.covered, loan.length, copy)) return std::nullopt;
  ++slots_filled_;
  return loan;
}

Mover::Fetched LocalMover::Fetch(const Loan& loan, uint64_t /*op*/, Payload& destination) {
  if (channel_.parked()) sleep_.Unpark(channel_);
  return loan.key == 0 ? FetchFromBounceBuffer(loan, destination)
                       : FetchFromRegion(loan, destination);
}

void LocalMover::Skip(const Loan& loan) {
  if (loan.key != 0) return;
  channel_.mine().slots_freed.store(++slots_emptied_, std::memory_order_release);
  channel_.WakePeer();
}

Mover::Fetched LocalMover::FetchFromBounceBuffer(const Loan& loan, Payload& destination) {
  if (!RangeFits(loan.offset, loan.length, PairLayout::kSlots * PairLayout::kSlotBytes)) {
    return Fetched::kOutOfReach;
  }
  destination.CopyIn(destination.covered,
                     {BounceBuffer(channel_.peers_side()) + loan.offset, loan.length});
  // Each slot is freed at once, so that the sender fills it while we empty the next.
  Skip(loan);
  return Fetched::kDone;
}

Mover::Fetched LocalMover::FetchFromRegion(const Loan& loan, Payload& destination) {
  auto region = shared_by_peer_.find(loan.key);
  if ((region == shared_by_peer_.end() || !region->second.IsLive(loan.key)) &&
      channel_.pairing().same_domain) {
    channel_.ReadSocket();
    region = shared_by_peer_.find(loan.key);
  }
  if (region == shared_by_peer_.end()) return Fetched::kOutOfReach;
  const ConstBytes bytes = region->second.bytes();
  const uint64_t start = RegionOffset::Plain(loan.offset);
  if (!RangeFits(start, loan.length, bytes.size())) return Fetched::kOutOfReach;
  destination.CopyIn(destination.covered, bytes.subspan(start, loan.length));
  std::atomic_thread_fence(std::memory_order_acquire);
  // The sender found the region whole, and any fill since has begun another generation.
  if (!RegionOffset::IsIn(region->second.generation(), loan.offset)) return Fetched::kRefilled;
  return channel_.theirs().closed.load() == 0 ? Fetched::kDone : Fetched::kWithdrawn;
}

Instant LocalMover::Tick(Instant now) {
  std::erase_if(shared_with_peer_, [](const auto& entry) { return entry.second.expired(); });
  std::erase_if(shared_by_peer_,
                [](const auto& entry) { return !entry.second.IsLive(entry.first); });
  return shared_by_peer_.empty() ? kNever : now + kUnmapInterval;
}

}  // namespace weft
