#include "dataplane/gateway/fairness/node_turns.h"

namespace weft::gateway {
namespace {

// A shard that has not come for its turn after this long holds up the others no more.
constexpr Duration kClaimLifetime = std::chrono::milliseconds(2);

}  // namespace

void NodeTurns::Claim(const Share& domain, Instant ready_at) const {
  own_.fabric = domain.parent->node_budget.get();
  own_.fabric_place = PlaceOf(*domain.parent);
  own_.domain_place = PlaceOf(domain);
  own_.ready_at = ready_at;
}

bool NodeTurns::MustYield(Instant now, const Share& domain) const {
  return std::ranges::any_of(claims_, [&](const gateway::Claim& other) {
    const Instant ready_at = other.ready_at;
    if (&other == &own_ || ready_at > now || now - ready_at > kClaimLifetime) return false;
    if (other.fabric == domain.parent->node_budget.get()) {
      return other.domain_place < PlaceOf(domain);
    }
    return Decides(*domain.parent) && other.fabric_place < PlaceOf(*domain.parent);
  });
}

bool NodeTurns::MeetsOtherDomain(Instant now, const Share& domain, Instant since) const {
  const void* const identity = domain.node_budget.get();
  own_.busy_domain = identity;
  own_.busy_at = now;
  return std::ranges::any_of(claims_, [&](const gateway::Claim& other) {
    const void* const theirs = other.busy_domain;
    return theirs != nullptr && theirs != identity && other.busy_at.load() > since;
  });
}

void NodeTurns::CountWeight(const Share& share, uint64_t weight) const {
  ParentOf(share).weight_with_windows +=
      weight - share.budget(direction_).counted_weight.exchange(weight);
}

void NodeTurns::OpenWindow(const Share& domain) const {
  ++domain.budget(direction_).windows;
  ++domain.parent->budget(direction_).windows;
}

void NodeTurns::CloseWindow(const Share& domain) const {
  for (const Share* share : {&domain, &std::as_const(*domain.parent)}) {
    if (--share->budget(direction_).windows == 0) CountWeight(*share, 0);
  }
}

uint64_t NodeTurns::PartOfWindow(const Share& domain, uint64_t total) const {
  for (const Share* share : {&std::as_const(*domain.parent), &domain}) {
    if (share->budget(direction_).counted_weight != share->weight)
      CountWeight(*share, share->weight);
    total = total * share->weight /
            std::max<uint64_t>(ParentOf(*share).weight_with_windows, share->weight);
  }
  return total / WindowsOf(domain);
}

}  // namespace weft::gateway
