#include "dataplane/library/mover/gateway_mover.h"

#include <algorithm>

namespace weft {
namespace {

// Unmatched envelopes must leave loans for the messages that are matched.
constexpr size_t kMostAnnounced = 128;
// Below this size or beyond this delay, a loan's crossings cost more than the copies that it saves.
constexpr uint64_t kLeastWorthLending = 32 * kKiB;
constexpr Duration kLongestWorthLending = std::chrono::microseconds(200);

}  // namespace

bool GatewayMover::MayLend(bool announcing) {
  return (!announcing || lent_.size() < kMostAnnounced) && copies_.loans().HasRoom(lent_.size());
}

bool GatewayMover::PrefersLoan(const Payload& source) const {
  return source.region != nullptr && source.length > kLeastWorthLending &&
         route_.round_trip < kLongestWorthLending;
}

std::optional<Loan> GatewayMover::LendInPlace(Payload& source, bool announcing) {
  if (source.region == nullptr || !MayLend(announcing)) return std::nullopt;
  const uint64_t length = source.length - source.covered;
  const uint64_t offset = source.OffsetInRegion() + source.covered;
  return Lend(source, source.region->key, offset, length, std::nullopt);
}

std::optional<Loan> GatewayMover::LendFront(Payload& source) {
  if (source.region != nullptr || !MayLend(true)) return std::nullopt;
  return LendStaged(source, copies_.staging().AcquireAnnounced(staging_, source.length));
}

std::optional<Loan> GatewayMover::LendCopy(Payload& source) {
  // Envelopes may hold all the loans that this peer would otherwise get.
  if (!copies_.loans().HasRoom(staging_.moving() == 0 ? 0 : lent_.size())) return std::nullopt;
  return LendStaged(source, copies_.staging().Acquire(staging_, source.length - source.covered));
}

std::optional<Loan> GatewayMover::LendStaged(Payload& source,
                                             const std::optional<StagedSpan>& span) {
  if (!span) return std::nullopt;
  // A short receive may take nothing but the front, so that must be intact by itself.
  if (!source.CopyOut(source.covered, {copies_.staging().At(span->offset), span->length}) ||
      (span->announced && !source.SourcesAreIntact())) {
    Release(*span);
    return std::nullopt;
  }
  return Lend(source, kStagingKey, span->offset, span->length, span);
}

Loan GatewayMover::Lend(const Payload& source, RegionKey region, uint64_t offset, uint64_t length,
                        const std::optional<StagedSpan>& staged) {
  const uint64_t key = copies_.loans().Make(region, offset, length);
  lent_.push_back({key, &source, staged});
  copies_.SendLeaseAhead(route_, key, length);
  return {key, 0, length};
}

void GatewayMover::Release(const StagedSpan& span) {
  staging_.Remove(span);
  copies_.staging().Release(span);
}

void GatewayMover::Fence(uint64_t op, Payload& source, const Lent& lent) {
  if (lent.staged) staging_.Remove(*lent.staged);
  copies_.Fence(op, source, lent.staged);
}

bool GatewayMover::Reclaim(uint64_t op, Payload& source, uint64_t key) {
  const auto lent = std::ranges::find(lent_, key, &Lent::key);
  if (lent == lent_.end() || lent->source != &source) return false;
  copies_.loans().Withdraw(key);
  // A receiver that has not read all of a loan leaves its gateway with a lease on the rest.
  if (copies_.loans().IsLeased(key)) {
    Fence(op, source, *lent);
  } else if (lent->staged) {
    Release(*lent->staged);
  }
  lent_.erase(lent);
  return true;
}

void GatewayMover::Abort(uint64_t op, Payload& source) {
  std::erase_if(lent_, [&](const Lent& lent) {
    if (lent.source != &source) return false;
    copies_.loans().Withdraw(lent.key);
    Fence(op, source, lent);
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
