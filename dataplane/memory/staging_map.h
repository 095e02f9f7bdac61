#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <functional>
#include <memory>

#include "dataplane/formats/uplink_layout.h"
#include "dataplane/memory/memory_object.h"
#include "weft/status.h"

namespace weft {

// One process's view of an uplink's staging area. The first part lies in the uplink's own mapping.
// Each later part is as long as all before it, is mapped when it is first reached, and then stays
// where it is. So the address space follows the most that the endpoint has had in flight.
class StagingMap {
 public:
  // Counts a new part against somebody's share. Returns it, or null if there is no room for it.
  using Charge = std::function<std::shared_ptr<const Mapping>(std::shared_ptr<const Mapping>)>;

  // `fd` is the uplink's file and outlives this. Without one there is only the first part. `uplink`
  // is the mapping under `layout`, and is needed only if a copy of the first part may outlive it.
  StagingMap(const UplinkLayout& layout, int fd, Charge charge = {},
             std::shared_ptr<const Mapping> uplink = nullptr);

  // The bytes of staging that the file holds, in whole chunks.
  uint64_t size() const { return size_; }
  // Maps the range if need be. kOutOfRange unless it lies within one part, as any chunk does.
  Result<std::byte*> Reach(uint64_t offset, uint64_t length);
  // These two may only be asked about what has been reached.
  std::byte* At(uint64_t offset) const;
  const MemoryObject& PartWith(uint64_t offset, uint64_t length) const {
    return RangeFits(offset, length, first_.bytes().size()) ? first_ : parts_[IndexOf(offset)];
  }

  // Whether one of the later parts begins here. No range may reach across that.
  static bool StartsPart(uint64_t offset) { return offset >= kUnit && std::has_single_bit(offset); }

  // Whether one of the parts lies in `mapping`.
  bool Uses(const Mapping& mapping) const;

 private:
  static constexpr uint64_t kUnit = UplinkLayout::kMappedBytes - UplinkLayout::kStagingOffset;
  static constexpr uint64_t kMostBytes = UplinkLayout::kFileBytes - UplinkLayout::kStagingOffset;

  static size_t IndexOf(uint64_t offset) { return std::bit_width(offset / kUnit) - 1; }
  static uint64_t StartOf(size_t index) { return kUnit << index; }

  const MemoryObject first_;
  const int fd_;
  const Charge charge_;
  uint64_t size_;
  std::array<MemoryObject, std::bit_width((kMostBytes - 1) / kUnit)> parts_;
};

}  // namespace weft
