#include "dataplane/library/mover/staging.h"

#include <algorithm>

namespace weft {
namespace {

// These are enough to keep a link busy, and few enough to stay in the cache.
constexpr size_t kSlotsPerHolder = 8;
constexpr size_t kSharedSlots = 64;
constexpr size_t kLoansPerHolder = 256;
constexpr Duration kGrowthRetryInterval = std::chrono::milliseconds(10);

}  // namespace

uint32_t SlotNumbers::Acquire() {
  if (free_.empty()) return fresh_++;
  const uint32_t number = free_.back();
  free_.pop_back();
  return number;
}

std::optional<uint64_t> Staging::Acquire(size_t held) {
  const size_t bound =
      std::min(held == 0 ? UplinkLayout::kStagingSlots : kSharedSlots, map_.size() / kSlotBytes);
  if (held >= kSlotsPerHolder || numbers_.in_use() >= bound) return std::nullopt;
  if (numbers_.next_is_fresh() && !Grow()) return std::nullopt;
  return numbers_.Acquire() * kSlotBytes;
}

bool Staging::Grow() {
  if (RoughlyNow() < next_growth_) return false;
  const uint64_t offset = numbers_.in_use() * kSlotBytes;
  // Allocating charges the pages to us and not to the gateway, and no touch can then raise SIGBUS.
  const bool grown = map_.Reach(offset, kSlotBytes).ok() &&
                     AllocatePages(fd_, UplinkLayout::kStagingOffset + offset, kSlotBytes).ok();
  if (!grown) next_growth_ = RoughlyNow() + kGrowthRetryInterval;
  return grown;
}

bool LoanSlots::HasRoom(size_t held) const {
  const size_t bound = held == 0 ? UplinkLayout::kLoans : UplinkLayout::kLoans / 2;
  return held < kLoansPerHolder && numbers_.in_use() < bound;
}

uint64_t LoanSlots::Make(RegionKey region, uint64_t offset, uint64_t length) {
  const uint32_t slot = numbers_.Acquire();
  const uint64_t key = ((random_.Next() | 1) * UplinkLayout::kLoans + slot) & ~kGrantKeyBits;
  LoanSlot& loan = layout_.loan(key);
  loan.region.store(region, std::memory_order_release);
  loan.offset.store(offset, std::memory_order_release);
  loan.length.store(length, std::memory_order_release);
  loan.key.store(key, std::memory_order_release);
  return key;
}

void LoanSlots::Withdraw(uint64_t key) {
  layout_.loan(key).key.store(0, std::memory_order_release);
  numbers_.Release(key % UplinkLayout::kLoans);
}

}  // namespace weft
