// The uplink's slots for staging and for loans, by which memory comes within a gateway's reach.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "dataplane/base/clock.h"
#include "dataplane/base/random.h"
#include "dataplane/formats/uplink_layout.h"
#include "dataplane/memory/staging_map.h"

namespace weft {

// Hands out the numbers below a bound, the most recently freed first.
class SlotNumbers {
 public:
  uint32_t in_use() const { return fresh_ - static_cast<uint32_t>(free_.size()); }
  bool next_is_fresh() const { return free_.empty(); }
  uint32_t Acquire();
  void Release(uint32_t number) { free_.push_back(number); }

 private:
  std::vector<uint32_t> free_;
  uint32_t fresh_ = 0;
};

// Slots of the staging area, through which ordinary memory reaches the gateway.
class Staging {
 public:
  static constexpr size_t kSlotBytes = UplinkLayout::kStagingSlotBytes;

  Staging(UplinkLayout layout, int fd) : map_(layout, fd), fd_(fd) {}

  // A slot's offset in the staging area, for a channel or route that holds `held` already. The
  // first is given whatever others hold, so a stalled peer cannot starve the rest. A
  // program that is short of memory makes do with the slots that it has.
  std::optional<uint64_t> Acquire(size_t held);
  void Release(uint64_t offset) { numbers_.Release(static_cast<uint32_t>(offset / kSlotBytes)); }
  std::byte* At(uint64_t offset) const { return map_.At(offset); }

 private:
  // Makes the slot that follows those in use. False if there is no memory for it.
  bool Grow();

  StagingMap map_;
  int fd_;
  SlotNumbers numbers_;
  Instant next_growth_;  // After a failure to get memory.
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

 private:
  UplinkLayout layout_;
  SlotNumbers numbers_;
  RandomIds random_;
};

}  // namespace weft
