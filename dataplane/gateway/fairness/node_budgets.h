// What shares count in common on all of a node's shards, so that a cap or a bound holds for the
// node. Any shard may use any of it. Only a limit, or a full ring, makes one write here often.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "dataplane/gateway/fairness/share_types.h"

namespace weft::gateway {

// A token bucket, kept as the time at which all that was spent will have been earned.
class RateLimit {
 public:
  uint64_t rate() const { return rate_.load(std::memory_order_relaxed); }  // 0 is no limit.
  Instant free_at() const { return free_at_.load(std::memory_order_relaxed); }

  // Up to `burst` of idle time counts as earned. Spending may run into debt.
  void Spend(Instant now, uint64_t bytes, Duration burst) {
    const uint64_t bytes_per_second = rate();
    if (bytes_per_second == 0) return;
    const auto cost = std::chrono::ceil<Duration>(
        std::chrono::duration<double>(static_cast<double>(bytes) / bytes_per_second));
    Instant before = free_at();
    while (!free_at_.compare_exchange_weak(before, std::max(before, now - burst) + cost)) continue;
  }
  void Reset(uint64_t bytes_per_second) {
    rate_ = bytes_per_second;
    free_at_ = Instant();
  }

 private:
  std::atomic<uint64_t> rate_ = 0;
  std::atomic<Instant> free_at_;
};

// One direction of a domain, a fabric or the whole link. NodeTurns explains the rest after
// `held_until`.
struct Budget {
  RateLimit cap;
  std::atomic<Instant> held_until;  // Its cap lets it move nothing before this time.
  std::atomic<uint64_t> served = 0;
  std::atomic<uint64_t> floor = 0;
  std::atomic<uint64_t> windows = 0;
  std::atomic<uint64_t> counted_weight = 0;       // What it adds to its parent's next member.
  std::atomic<uint64_t> weight_with_windows = 0;  // Of its children.
};

struct ShareBudget {
  std::array<Budget, kDirections> directions;
  // What the gateway holds for endpoints whose rings are full.
  std::atomic<uint64_t> held_bytes = 0;
};

// What one shard would move next under a limit. Its members may be of different moments.
struct alignas(kCacheLine) Claim {
  std::atomic<const void*> fabric = nullptr;  // It is only compared.
  std::atomic<uint64_t> fabric_place = 0;
  std::atomic<uint64_t> domain_place = 0;
  std::atomic<Instant> ready_at = kNever;
  // The domain that it has lately served, under a limit or not. It is only compared.
  std::atomic<const void*> busy_domain = nullptr;
  std::atomic<Instant> busy_at;
};

class NodeBudgets {
 public:
  explicit NodeBudgets(size_t shards = 1) : shards_(shards) {}

  size_t shards() const { return shards_; }
  Budget& link(Direction direction) { return link_[static_cast<size_t>(direction)]; }
  std::span<Claim> claims(Direction direction) {
    return std::span(claims_[static_cast<size_t>(direction)]).first(shards_);
  }

  // No `domain` means the fabric.
  std::shared_ptr<ShareBudget> Of(FabricId fabric, const std::optional<std::string>& domain) {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<ShareBudget>& budget = shares_[{fabric, domain}];
    if (budget == nullptr) budget = std::make_shared<ShareBudget>();
    return budget;
  }
  // A fabric takes its domains with it.
  void Remove(FabricId fabric, const std::optional<std::string>& domain) {
    const std::lock_guard lock(mutex_);
    auto at = shares_.lower_bound({fabric, domain});
    while (at != shares_.end() && at->first.first == fabric &&
           (!domain || at->first.second == domain)) {
      at = shares_.erase(at);
    }
  }

 private:
  const size_t shards_;
  std::array<Budget, kDirections> link_;
  std::array<std::array<Claim, kShardNumbers>, kDirections> claims_;
  std::mutex mutex_;
  std::map<std::pair<FabricId, std::optional<std::string>>, std::shared_ptr<ShareBudget>> shares_;
};

}  // namespace weft::gateway
