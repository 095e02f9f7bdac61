#pragma once

#include <cstdint>
#include <set>
#include <utility>
#include <vector>

#include "dataplane/base/clock.h"
#include "dataplane/base/random.h"
#include "dataplane/library/buffers/region_handle.h"
#include "dataplane/library/core/permits.h"
#include "dataplane/library/mover/loan_slots.h"
#include "weft/operations.h"

namespace weft {

// An endpoint's grants, which it publishes to its gateway in the uplink's memory.
class Grants {
 public:
  // A key with one of these bits says that the endpoint counts such accesses, so whoever makes one
  // must tell it.
  static constexpr uint64_t kCountsReads = uint64_t{1} << 61;
  static constexpr uint64_t kCountsWrites = uint64_t{1} << 60;

  Grants(const EndpointSettings& settings, const Bindings& bindings, const Permits& permits,
         UplinkLayout layout)
      : settings_(settings), bindings_(bindings), permits_(permits), layout_(layout) {}

  Result<uint64_t> Make(const RegionHandle& region, const GrantOptions& options);
  // Does nothing if the grant is gone already.
  void Withdraw(uint64_t key);
  bool empty() const { return numbers_.in_use() == 0; }

 private:
  Status Check(const RegionHandle& region, Access access) const;

  const EndpointSettings& settings_;
  const Bindings& bindings_;
  const Permits& permits_;
  UplinkLayout layout_;
  SlotNumbers numbers_;
  RandomIds random_;
  std::vector<std::pair<Instant, uint64_t>>
      slots_;  // Each has an expiry, and a key unless it is free.
  std::set<std::pair<Instant, uint64_t>> expiring_;
};

}  // namespace weft
