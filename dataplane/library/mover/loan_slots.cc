#include "dataplane/library/mover/loan_slots.h"

namespace weft {
namespace {

constexpr size_t kLoansPerHolder = 256;

}  // namespace

uint32_t SlotNumbers::Acquire() {
  if (free_.empty()) return fresh_++;
  const uint32_t number = free_.back();
  free_.pop_back();
  return number;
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

bool LoanSlots::IsLeased(uint64_t key) const {
  // Either we see the gateway's mark, or it sees the withdrawal before it issues the lease.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return layout_.loan(key).leased.load(std::memory_order_acquire) == key;
}

}  // namespace weft
