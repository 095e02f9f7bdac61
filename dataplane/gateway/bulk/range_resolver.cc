#include "dataplane/gateway/bulk/range_resolver.h"

#include <algorithm>
#include <atomic>

#include "dataplane/gateway/peer/peer_gateway.h"

namespace weft::gateway {
namespace {

// Our own copy of the range in a loan's or a grant's slot, which the library may rewrite at will.
struct SlotRange {
  template <typename Slot>
  explicit SlotRange(const Slot& slot)
      : region(slot.region.load(std::memory_order_acquire)),
        offset(slot.offset.load(std::memory_order_acquire)),
        length(slot.length.load(std::memory_order_acquire)) {}

  bool Holds(uint64_t start, uint64_t size) const {
    return RangeFits(start, size, length) &&
           RangeFits(RegionOffset::Plain(offset), length, kMaxRegionBytes);
  }
  // Resolves `size` bytes that begin `start` bytes into this range.
  CheckedRange InRegion(RegionTable& regions, FabricId fabric, uint64_t start, uint64_t size,
                        Access access) const {
    CheckedRange range = regions.Resolve(fabric, region, offset + start, size, access);
    if (range.ok() && access == Access::kRead) {
      const uint64_t to_end = range.object->bytes().size() - RegionOffset::Plain(offset);
      range.opened = {range.data - start, std::min(length, to_end)};
    }
    return range;
  }

  RegionKey region;
  uint64_t offset;
  uint64_t length;
};

// This reads the clock itself. With the time at which the poller's pass began, bytes that the owner
// wrote after the expiry could pass for granted ones.
Duration TimeUntil(int64_t expiry, const UplinkLayout& uplink) {
  if (Instant(Duration(expiry)) == kNever) return Duration::max();
  // The sum is unsigned so that it cannot overflow, whatever lead the library has stored.
  const uint64_t lead = uplink.header().gateway_clock_lead.load(std::memory_order_relaxed);
  const auto now = static_cast<int64_t>(Now().time_since_epoch().count() - lead);
  if (now >= expiry) return {};
  return Duration(std::min<uint64_t>(static_cast<uint64_t>(expiry) - now, INT64_MAX));
}

CheckedRange InStaging(StagingMap& staging, uint64_t offset, uint64_t length) {
  const Result<std::byte*> data = staging.Reach(offset, length);
  if (!data.ok()) return {data.status().code()};
  return {.data = *data, .object = &staging.PartWith(offset, length)};
}

}  // namespace

CheckedRange RangeResolver::Resolve(FabricId fabric, const NamedRange& range, Access access,
                                    Capabilities capability) {
  const auto [endpoint, key, offset, length] = range;
  if (endpoint == 0) return regions_.Resolve(fabric, key, offset, length, access);
  const Uplink* owner = uplinks_.Find(fabric, endpoint);
  if (owner == nullptr) {
    return {uplinks_.IsReserved(fabric, endpoint) ? ErrorCode::kTryAgain : ErrorCode::kPeerGone};
  }
  if (IsGrantKey(key)) {
    if (!Includes(owner->capabilities(), capability)) return {ErrorCode::kPermissionDenied};
    return InGrant(*owner, range, access);
  }
  if (access != Access::kRead || capability != Capabilities::kRma) return {ErrorCode::kInvalidKey};
  return InLoan(*owner, key, offset, length);
}

CheckedRange RangeResolver::LocalRange(const Copy& copy, uint64_t offset, uint64_t length) {
  // The whole range was checked when the copy started, so the sum below cannot overflow.
  if (!RangeFits(offset, length, copy.local_bytes())) return {ErrorCode::kOutOfRange};
  offset += copy.local_offset;
  const bool is_source = copy.kind == Copy::Kind::kPush;
  if (copy.uplink != nullptr) {
    if (is_source) return InLoan(*copy.uplink, copy.local_key, offset, length);
    if (copy.local_key == kStagingKey) return InStaging(copy.uplink->staging(), offset, length);
  }
  return Resolve(copy.peer->fabric().id, {copy.grantor, copy.local_key, offset, length},
                 is_source ? Access::kRead : Access::kWrite);
}

ErrorCode RangeResolver::CheckDestination(const Copy& pull) {
  const CheckedRange to = LocalRange(pull);
  return to.ok() ? regions_.CheckPresent(to, pull.local_bytes()) : to.error;
}

// A slot's key is loaded before and after its other fields, to catch a slot that is being reused.
CheckedRange RangeResolver::InLoan(const Uplink& lender, uint64_t key, uint64_t offset,
                                   uint64_t length) {
  const LoanSlot& loan = lender.layout().loan(key);
  if (key == 0 || loan.key.load(std::memory_order_acquire) != key) return {ErrorCode::kInvalidKey};
  const SlotRange lent(loan);
  if (loan.key.load(std::memory_order_relaxed) != key) return {ErrorCode::kInvalidKey};

  if (!lent.Holds(offset, length)) return {ErrorCode::kOutOfRange};
  if (lent.region == kStagingKey) return InStaging(lender.staging(), lent.offset + offset, length);
  return lent.InRegion(regions_, lender.fabric(), offset, length, Access::kRead);
}

CheckedRange RangeResolver::InGrant(const Uplink& grantor, const NamedRange& range, Access access) {
  const GrantSlot& grant = grantor.layout().grant(range.key);
  if (grant.key.load(std::memory_order_acquire) != range.key) return {ErrorCode::kInvalidKey};
  const SlotRange granted(grant);
  const int64_t expiry = grant.expiry.load(std::memory_order_acquire);
  const Access rights = grant.access.load(std::memory_order_acquire);
  const Duration lifetime = TimeUntil(expiry, grantor.layout());
  if (grant.key.load(std::memory_order_relaxed) != range.key || lifetime == Duration::zero()) {
    return {ErrorCode::kInvalidKey};
  }

  if (!Includes(rights, access)) return {ErrorCode::kPermissionDenied};
  if (!granted.Holds(range.offset, range.length)) return {ErrorCode::kOutOfRange};
  CheckedRange found =
      granted.InRegion(regions_, grantor.fabric(), range.offset, range.length, access);
  found.lifetime = lifetime;
  return found;
}

}  // namespace weft::gateway
