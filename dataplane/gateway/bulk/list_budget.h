// Bounds the memory that lists of ranges take at this gateway.
//
// Each fabric has a budget of its own. A *group* in it, which is a domain of this node or a peer
// gateway, may hold half of what the other groups leave. So may a *member* of what its group may
// hold: an endpoint of that domain, or a domain at that peer. Nobody can thus take the last.
#pragma once

#include <array>
#include <cstdint>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "dataplane/base/bytes.h"
#include "dataplane/formats/address.h"

namespace weft::gateway {

class ListBudget {
 public:
  // This leaves a lone member room for six copies with the longest lists on both sides.
  static constexpr uint64_t kBytesOfFabric = 128 * kMiB;

  struct Holder {
    FabricId fabric = 0;
    const void* group = nullptr;
    uint64_t member = 0;
  };

  [[nodiscard]] bool TryTake(const Holder& holder, uint64_t bytes);
  void GiveBack(const Holder& holder, uint64_t bytes);
  bool empty() const { return held_.empty(); }

 private:
  using Account = std::tuple<int, FabricId, const void*, uint64_t>;

  // Those of the holder's fabric, of its group and of itself.
  static std::array<Account, 3> AccountsOf(const Holder& holder);
  uint64_t HeldIn(const Account& account) const;

  absl::flat_hash_map<Account, uint64_t> held_;
};

}  // namespace weft::gateway
