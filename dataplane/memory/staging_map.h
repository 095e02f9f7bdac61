#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <functional>
#include <memory>

#include "dataplane/base/memory.h"
#include "dataplane/formats/uplink_layout.h"
#include "weft/status.h"

namespace weft {

// One process's view of an uplink's staging area. The first part lies in the uplink's own mapping.
// Each later part is as long as all before it, is mapped when it is first reached, and then stays
// where it is. So the address space follows the most that the endpoint has had in flight.
class StagingMap {
 public:
  // Counts a new part against somebody's share. Returns it, or null if there is no room for it.
  using Charge = std::function<std::shared_ptr<const Mapping>(std::shared_ptr<const Mapping>)>;

  // `fd` is the uplink's file and outlives this. Without one there is only the first part.
  StagingMap(const UplinkLayout& layout, int fd, Charge charge = {});

  // As much as the file holds, in whole slots.
  uint64_t size() const { return size_; }
  // Maps the range if need be. kOutOfRange unless it lies within one part, as any slot does.
  Result<std::byte*> Reach(uint64_t offset, uint64_t length);
  // For an offset that has been reached.
  std::byte* At(uint64_t offset) const;

  // The later part that holds `address`, or null.
  std::shared_ptr<const Mapping> PartWith(const std::byte* address) const;

 private:
  static constexpr uint64_t kUnit = UplinkLayout::kMappedBytes - UplinkLayout::kStagingOffset;
  static constexpr uint64_t kMostBytes = UplinkLayout::kFileBytes - UplinkLayout::kStagingOffset;

  static size_t IndexOf(uint64_t offset) { return std::bit_width(offset / kUnit) - 1; }
  static uint64_t StartOf(size_t index) { return kUnit << index; }

  const MutableBytes first_;
  const int fd_;
  const Charge charge_;
  uint64_t size_;
  std::array<std::shared_ptr<const Mapping>, std::bit_width((kMostBytes - 1) / kUnit)> parts_;
};

}  // namespace weft
