#pragma once

#include <cstdint>
#include <set>
#include <utility>
#include <vector>

#include "dataplane/base/clock.h"
#include "dataplane/base/random.h"
#include "dataplane/library/buffers/region_handle.h"
#include "dataplane/library/mover/staging.h"
#include "weft/operations.h"

namespace weft {

// An endpoint's grants, which it publishes to its gateway in the uplink's memory.
class Grants {
 public:
  // Bits of a key: the endpoint counts such accesses, so whoever makes one must tell it.
  static constexpr uint64_t kCountsReads = uint64_t{1} << 61;
  static constexpr uint64_t kCountsWrites = uint64_t{1} << 60;

  explicit Grants(UplinkLayout layout) : layout_(layout) {}

  Result<uint64_t> Make(const RegionHandle& region, const GrantOptions& options, uint64_t counts);
  // Does nothing if the grant is gone already.
  void Withdraw(uint64_t key);
  bool empty() const { return numbers_.in_use() == 0; }

 private:
  UplinkLayout layout_;
  SlotNumbers numbers_;
  RandomIds random_;
  std::vector<std::pair<Instant, uint64_t>> slots_;  // Expiry and key, or a key of 0.
  std::set<std::pair<Instant, uint64_t>> expiring_;
};

}  // namespace weft
