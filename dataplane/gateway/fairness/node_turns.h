// Holds shares to their weights where several shards draw on one limit: the link's rate, which
// fabrics divide, or a fabric's cap, which its domains divide.
//
// A share's *place* is what it has been served, in bytes over weight. The lowest goes next. No
// place is below its parent's floor, which is that of the last to go, so a share earns nothing
// while it is idle. Each shard shows the others its best claim, and lets a better one go first.
//
// Where no rate is stated, weights act through the windows of pulls, which the node counts too.
#pragma once

#include "dataplane/gateway/fairness/share.h"

namespace weft::gateway {

class NodeTurns {
 public:
  NodeTurns(NodeBudgets& budgets, Direction direction, size_t shard)
      : direction_(direction),
        link_(budgets.link(direction)),
        claims_(budgets.claims(direction)),
        own_(claims_[shard]) {}

  // Whether places, and not one shard's own leads, decide between this share and its siblings.
  bool Decides(const Share& share) const {
    return claims_.size() > 1 &&
           (link_.cap.rate() != 0 || (share.parent != nullptr && share.parent->rate != 0));
  }
  uint64_t PlaceOf(const Share& share) const {
    return std::max(share.budget(direction_).served.load(), ParentOf(share).floor.load());
  }
  // `cost` is in bytes over weight.
  void Advance(const Share& share, uint64_t cost) const {
    const uint64_t place = PlaceOf(share);
    ParentOf(share).floor = place;
    share.budget(direction_).served = place + cost;
  }

  void Claim(const Share& domain, Instant ready_at) const;
  void Withdraw() const { own_.ready_at.store(kNever, std::memory_order_relaxed); }
  // Whether another shard has a better claim than this domain's.
  bool MustYield(Instant now, const Share& domain) const;

  bool has_siblings() const { return claims_.size() > 1; }
  // Notes that this shard serves the domain, and says whether another has served another since
  // then.
  bool MeetsOtherDomain(Instant now, const Share& domain, Instant since) const;

  void OpenWindow(const Share& domain) const;
  void CloseWindow(const Share& domain) const;
  uint64_t WindowsOf(const Share& domain) const {
    return std::max<uint64_t>(domain.budget(direction_).windows, 1);
  }
  // What the weights give one of the domain's windows out of `total`.
  uint64_t PartOfWindow(const Share& domain, uint64_t total) const;

 private:
  void CountWeight(const Share& share, uint64_t weight) const;

  Budget& ParentOf(const Share& share) const {
    return share.parent != nullptr ? share.parent->budget(direction_) : link_;
  }

  const Direction direction_;
  Budget& link_;
  const std::span<gateway::Claim> claims_;
  gateway::Claim& own_;
};

}  // namespace weft::gateway
