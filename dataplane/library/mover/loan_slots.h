#pragma once

#include <cstdint>
#include <vector>

#include "dataplane/base/random.h"
#include "dataplane/formats/uplink_layout.h"

namespace weft {

// Hands out the numbers below a bound, the most recently freed first.
class SlotNumbers {
 public:
  uint32_t in_use() const { return fresh_ - static_cast<uint32_t>(free_.size()); }
  uint32_t Acquire();
  void Release(uint32_t number) { free_.push_back(number); }

 private:
  std::vector<uint32_t> free_;
  uint32_t fresh_ = 0;
};

// The slots in which an endpoint publishes its loans to other nodes.
class LoanSlots {
 public:
  explicit LoanSlots(UplinkLayout layout) : layout_(layout) {}

  // A holder of `held` loans gets its first whatever others hold, so a stalled peer starves none.
  bool HasRoom(size_t held) const;
  // Returns the loan's key.
  uint64_t Make(RegionKey region, uint64_t offset, uint64_t length);
  void Withdraw(uint64_t key);
  // Whether a peer can still read a loan that has just been withdrawn, until a fence has passed.
  bool IsLeased(uint64_t key) const;

 private:
  UplinkLayout layout_;
  SlotNumbers numbers_;
  RandomIds random_;
};

}  // namespace weft
