#include "dataplane/library/mover/gateway_mover.h"

#include <algorithm>

namespace weft {

std::optional<Loan> GatewayMover::LendInPlace(Payload& source, bool announcing) {
  // Unmatched envelopes must leave loans for the messages that are matched.
  constexpr size_t kMostAnnounced = 128;
  LoanSlots& loans = copies_.loans();
  if (source.region == nullptr || (announcing && lent_.size() >= kMostAnnounced) ||
      !loans.HasRoom(lent_.size())) {
    return std::nullopt;
  }
  const uint64_t length = source.length - source.covered;
  const uint64_t offset = source.OffsetInRegion() + source.covered;
  lent_.push_back({loans.Make(source.region->key, offset, length), &source, std::nullopt});
  return Loan{lent_.back().key, 0, length};
}

std::optional<Loan> GatewayMover::LendCopy(Payload& source) {
  Staging& staging = copies_.staging();
  if (!copies_.loans().HasRoom(slots_lent_)) return std::nullopt;
  const std::optional<uint64_t> slot = staging.Acquire(slots_lent_);
  if (!slot) return std::nullopt;
  const uint64_t length = std::min(Staging::kSlotBytes, source.length - source.covered);
  if (!source.CopyOut(source.covered, {staging.At(*slot), length})) {
    staging.Release(*slot);
    return std::nullopt;
  }
  ++slots_lent_;
  lent_.push_back({copies_.loans().Make(kStagingKey, *slot, length), &source, slot});
  return Loan{lent_.back().key, 0, length};
}

bool GatewayMover::Reclaim(const Payload& source, uint64_t key) {
  const auto lent = std::ranges::find(lent_, key, &Lent::key);
  if (lent == lent_.end() || lent->source != &source) return false;
  copies_.loans().Withdraw(key);
  if (lent->slot) {
    copies_.staging().Release(*lent->slot);
    --slots_lent_;
  }
  lent_.erase(lent);
  return true;
}

void GatewayMover::Abort(uint64_t op, Payload& source) {
  std::erase_if(lent_, [&](const Lent& lent) {
    if (lent.source != &source) return false;
    slots_lent_ -= lent.slot ? 1 : 0;
    copies_.loans().Withdraw(lent.key);
    copies_.Fence(op, source, lent.slot);
    return true;
  });
}

void GatewayMover::PrepareToFetch(Payload& destination) {
  // A loan is fetched by one copy, which cannot span several regions.
  if (!destination.scattered()) destination.FindDestinations(regions_);
}

Mover::Fetched GatewayMover::Fetch(const Loan& loan, uint64_t op, Payload& destination) {
  if (loan.key == 0) return Fetched::kOutOfReach;
  const RegionHandle* region = destination.region.get();
  copies_.Start(
      {.op = op,
       .payload = &destination,
       .route = &route_,
       .payload_offset = destination.covered,
       .length = loan.length,
       .region = region,
       .region_offset = region ? region->OffsetOf(destination.data) + destination.covered : 0,
       .remote_endpoint = peer_,
       .remote_key = loan.key,
       .remote_offset = loan.offset});
  return Fetched::kStarted;
}

}  // namespace weft
