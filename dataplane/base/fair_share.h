// The one rule by which fabrics share anything of which a gateway has a fixed amount.
//
// Half of the capacity is divided among the fabrics by weight, and each part is that fabric's
// reserve. A fabric may take whatever is free, except what is unused of the others' reserves. So a
// lone fabric may use all, a busy one among idle ones gets more than half, and each finds its
// reserve whatever the others do.
//
// Nothing is ever taken back. When a fabric arrives late, those that hold its reserve get no more,
// and what they give back is kept for it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>

namespace weft {

// Who holds how much of one resource. Not thread-safe.
class FairShare {
 public:
  using Tenant = uint64_t;  // A fabric's id.
  static constexpr uint32_t kDefaultWeight = 100;

  // What a late tenant gets while the others hold its reserve.
  enum class Bound : uint8_t {
    kFirm,     // Only what is free, since there is no more.
    kElastic,  // Its reserve, on top of the capacity, which is a number that we chose.
  };

  explicit FairShare(uint64_t capacity = 0, Bound bound = Bound::kFirm)
      : capacity_(capacity), bound_(bound) {}

  void set_capacity(uint64_t capacity) { capacity_ = capacity; }
  uint64_t capacity() const { return capacity_; }
  uint64_t used() const { return used_; }
  uint64_t free() const { return Less(capacity_, used_); }

  // From now on a reserve is kept for the tenant. It is no larger than `quota`, unless that is 0.
  void SetTenant(Tenant tenant, uint32_t weight = kDefaultWeight, uint64_t quota = 0) {
    Account& account = accounts_[tenant];
    total_weight_ = total_weight_ - account.weight + weight;
    account.weight = weight;
    account.quota = quota;
  }

  // What it still holds stays counted until it is given back.
  void RemoveTenant(Tenant tenant) {
    SetTenant(tenant, 0);
    GiveBack(tenant, 0);
  }

  uint64_t held(Tenant tenant) const { return AccountOf(tenant).held; }
  uint64_t reserve(Tenant tenant) const { return ReserveOf(AccountOf(tenant)); }

  // How much more the tenant may take now. One that was never set has no reserve.
  uint64_t Room(Tenant tenant) const {
    uint64_t kept = 0;
    for (const auto& [other, account] : accounts_) {
      if (other != tenant) kept += Less(ReserveOf(account), account.held);
    }
    // Reserves are rounded up to one, so those of very many tenants could add up to everything.
    kept = std::min(kept, capacity_ / 2);
    const uint64_t own = Less(reserve(tenant), held(tenant));
    return std::max(Less(free(), kept), bound_ == Bound::kFirm ? std::min(own, free()) : own);
  }

  [[nodiscard]] bool TryTake(Tenant tenant, uint64_t amount = 1) {
    if (amount > Room(tenant)) return false;
    Take(tenant, amount);
    return true;
  }

  // Counts what cannot be refused, such as what an earlier process had granted.
  void Take(Tenant tenant, uint64_t amount = 1) {
    if (amount == 0) return;
    accounts_[tenant].held += amount;
    used_ += amount;
  }

  void GiveBack(Tenant tenant, uint64_t amount = 1) {
    Account& account = accounts_[tenant];
    account.held -= amount;
    used_ -= amount;
    if (account.held == 0 && account.weight == 0) accounts_.erase(tenant);
  }

 private:
  struct Account {
    uint32_t weight = 0;  // 0 for a tenant that has gone, or was never set.
    uint64_t quota = 0;
    uint64_t held = 0;
  };

  static uint64_t Less(uint64_t from, uint64_t amount) { return from - std::min(from, amount); }

  Account AccountOf(Tenant tenant) const {
    const auto found = accounts_.find(tenant);
    return found != accounts_.end() ? found->second : Account();
  }

  uint64_t ReserveOf(const Account& account) const {
    if (account.weight == 0) return 0;
    // In two steps, since the product of a capacity and a weight can overflow.
    const uint64_t whole = 2 * total_weight_;
    const uint64_t part =
        capacity_ / whole * account.weight + capacity_ % whole * account.weight / whole;
    return std::clamp<uint64_t>(part, 1, account.quota != 0 ? account.quota : UINT64_MAX);
  }

  uint64_t capacity_;
  Bound bound_;
  uint64_t used_ = 0;
  uint64_t total_weight_ = 0;
  std::map<Tenant, Account> accounts_;
};

}  // namespace weft
