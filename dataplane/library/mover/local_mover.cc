#include "dataplane/library/mover/local_mover.h"

#include <algorithm>
#include <atomic>

namespace weft {
namespace {

constexpr size_t kMaxSharedRegions = 1024;

}  // namespace

LocalMover::~LocalMover() {
  if (!channel_.paired()) return;
  peer_regions_.Forget(channel_.pairing().peer);
  // A peer that lives on still reads the pieces of our completed sends, and frees their slots.
  if (!channel_.pairing().hung_up()) return;
  for (; !lent_.empty(); lent_.PopFront()) lent_.front().TakeBack();
}

BounceSlots LocalMover::PairSlots(size_t side) const {
  const Pairing& pairing = channel_.pairing();
  return {pairing.memory.At<PairSide>(PairLayout::SideOffset(side)).slot_holders,
          pairing.memory.data() + PairLayout::BounceOffset(side, pairing.same_domain),
          PairLayout::Slots(pairing.same_domain)};
}

bool LocalMover::Share(const std::shared_ptr<const RegionHandle>& region) {
  // A region that was closed and opened again may have other memory under the same key.
  if (const auto shared = shared_with_peer_.find(region->key); shared != shared_with_peer_.end()) {
    if (!shared->second.expired()) return true;
    shared_with_peer_.erase(shared);
  }
  if (shared_with_peer_.size() >= kMaxSharedRegions ||
      !peer_regions_.Share(channel_.pairing().neighbour->doorbell.get(), *region)) {
    return false;
  }
  shared_with_peer_.emplace(region->key, region);
  return true;
}

std::optional<Loan> LocalMover::LendInPlace(Payload& source, bool announcing) {
  // A descriptor opens the whole region, so it goes only to those who could open it by name.
  const bool allowed =
      channel_.pairing().same_domain && source.region && source.region->domain_may_map;
  if (!announcing || !allowed || !Share(source.region)) return std::nullopt;
  const uint64_t key = source.region->key + channel_.mine().recalls.load(std::memory_order_relaxed);
  return key != 0 ? std::optional(Loan{key, source.OffsetInRegion(), source.length}) : std::nullopt;
}

// The peer may be stopped in the middle of its copy, so it finds out afterwards. It then asks for
// the bytes by pieces, as it does for our other loans that this voids.
void LocalMover::Abort(uint64_t /*op*/, Payload& /*source*/) {
  channel_.mine().recalls.fetch_add(1);
  // The program's next stores to the buffer must not overtake it, as on arm64 they could.
  std::atomic_thread_fence(std::memory_order_release);
}

std::optional<Loan> LocalMover::LendCopy(Payload& source) {
  while (!lent_.empty() && lent_.front().returned()) lent_.PopFront();
  if (lent_.size() >= BounceSlots::kMostHeld) return std::nullopt;
  if (BounceBuffer* shared = channel_.pairing().same_domain ? shared_buffer_.Get() : nullptr) {
    if (std::optional<Loan> loan = LendFrom(*shared, source)) {
      loan->offset += BounceSlots::kInSharedBuffer;
      return loan;
    }
    if (source.trouble != Payload::Trouble::kNone) return std::nullopt;
  }
  // Only this peer can keep us waiting here, and it wakes us when it frees a slot.
  if (!pair_buffer_) pair_buffer_.emplace(trimmer_, PairSlots(channel_.pairing().side));
  return LendFrom(*pair_buffer_, source);
}

std::optional<Loan> LocalMover::LendFrom(BounceBuffer& buffer, Payload& source) {
  const std::optional<BounceBuffer::Ticket> ticket = buffer.Lend();
  if (!ticket) return std::nullopt;
  const Loan loan{.offset = ticket->slot * BounceSlots::kSlotBytes,
                  .length = std::min(BounceSlots::kSlotBytes, source.length - source.covered)};
  std::byte* const slot = buffer.At(*ticket);
  const auto copy = [&](ConstBytes piece, uint64_t done) {
    copy_(slot + done, piece.data(), piece.size());
  };
  if (!source.ForEachPiece(source.covered, loan.length, copy)) {
    ticket->TakeBack();
    return std::nullopt;
  }
  lent_.Append() = *ticket;
  return loan;
}

std::optional<LocalMover::Slot> LocalMover::FindSlot(const Loan& loan) const {
  const Pairing& pairing = channel_.pairing();
  BounceSlots slots = PairSlots(pairing.peers_side);
  if ((loan.offset & BounceSlots::kInSharedBuffer) != 0) {
    if (!pairing.same_domain || pairing.neighbour->bounce_buffer.data() == nullptr) return {};
    slots = SharedBounceLayout::Slots(pairing.neighbour->bounce_buffer.data());
  }
  const uint64_t slot = (loan.offset & ~BounceSlots::kInSharedBuffer) / BounceSlots::kSlotBytes;
  if (slot >= slots.count || loan.length > BounceSlots::kSlotBytes) return {};
  return Slot{&slots.holders[slot], {slots.At(slot), loan.length}};
}

Mover::Fetched LocalMover::Fetch(const Loan& loan, uint64_t /*op*/, Payload& destination) {
  if (loan.key != 0) return FetchFromRegion(loan, destination);
  const std::optional<Slot> slot = FindSlot(loan);
  if (!slot) return Fetched::kOutOfReach;
  destination.CopyIn(destination.covered, slot->bytes);
  // Each slot is freed at once, so that the sender fills it while we empty the next.
  slot->holder->store(0, std::memory_order_release);
  channel_.WakePeer();
  return Fetched::kDone;
}

void LocalMover::Skip(const Loan& loan) {
  const std::optional<Slot> slot = loan.key == 0 ? FindSlot(loan) : std::nullopt;
  if (!slot) return;
  slot->holder->store(0, std::memory_order_release);
  channel_.WakePeer();
}

Mover::Fetched LocalMover::FetchFromRegion(const Loan& loan, Payload& destination) {
  if (!channel_.pairing().same_domain) return Fetched::kOutOfReach;
  const PairSide& theirs = channel_.theirs();
  const uint32_t recalls = theirs.recalls.load();
  const MemoryObject* region = peer_regions_.Find(channel_.pairing().peer, loan.key - recalls);
  const uint64_t start = RegionOffset::Plain(loan.offset);
  if (region == nullptr || !RangeFits(start, loan.length, region->bytes().size())) {
    return Fetched::kOutOfReach;
  }
  destination.CopyIn(destination.covered, region->bytes().subspan(start, loan.length));
  std::atomic_thread_fence(std::memory_order_acquire);
  // The sender found the region whole, and any fill since has begun another generation.
  if (!RegionOffset::IsIn(region->generation(), loan.offset)) return Fetched::kRefilled;
  if (theirs.closed.load() != 0) return Fetched::kWithdrawn;
  return theirs.recalls.load() == recalls ? Fetched::kDone : Fetched::kOutOfReach;
}

Instant LocalMover::Tick(Instant /*now*/) {
  std::erase_if(shared_with_peer_, [](const auto& entry) { return entry.second.expired(); });
  return kNever;
}

}  // namespace weft
