#include "dataplane/library/rma/grants.h"

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"

namespace weft {

Status Grants::Check(const RegionHandle& region, Access access) const {
  const bool atomics_only = !Includes(settings_.capabilities, Capabilities::kRma) &&
                            Includes(settings_.capabilities, Capabilities::kAtomics);
  const Classes classes =
      (Includes(access, Access::kRead) ? Classes::kRemoteRead : Classes::kNone) |
      (Includes(access, Access::kWrite) ? Classes::kRemoteWrite : Classes::kNone);
  WEFT_RETURN_IF_ERROR(
      permits_.CheckAllowed(atomics_only ? Capabilities::kAtomics : Capabilities::kRma, classes));
  if (region.fabric != settings_.address.fabric || !(region.gateway == settings_.address.gateway)) {
    return {ErrorCode::kInvalidArgument,
            Concat(region.name, " is not in the fabric and on the node of ", settings_.name)};
  }
  if (region.key == 0) {
    return {ErrorCode::kInvalidArgument, Concat(region.name, " is a draft: commit it first")};
  }
  return region.memory.mapped() && !region.memory.whole() ? RegionNotWhole() : Status();
}

Result<uint64_t> Grants::Make(const RegionHandle& region, const GrantOptions& options) {
  WEFT_RETURN_IF_ERROR(Check(region, options.access));
  const uint64_t size = options.size.value_or(region.size - std::min(options.offset, region.size));
  WEFT_RETURN_IF_ERROR(region.Check(options.access, options.offset, size));
  if (options.access == Access::kNone || options.lifetime <= Timeout::zero()) {
    return Status(ErrorCode::kInvalidArgument, "a grant needs a right, and a lifetime above 0");
  }
  const Instant now = Now();
  while (!expiring_.empty() && expiring_.begin()->first <= now) Withdraw(expiring_.begin()->second);
  if (numbers_.in_use() >= UplinkLayout::kGrants) {
    return Status(ErrorCode::kResourceExhausted, Concat("an endpoint has ", UplinkLayout::kGrants,
                                                        " grants at most; revoke some"));
  }

  const uint32_t number = numbers_.Acquire();
  const uint64_t counts = (bindings_.Of(Operation::kRemoteRead).counter ? kCountsReads : 0) |
                          (bindings_.Of(Operation::kRemoteWrite).counter ? kCountsWrites : 0);
  const uint64_t random = random_.Next() * UplinkLayout::kGrants & ~(kCountsReads | kCountsWrites);
  const uint64_t key = kGrantKeyBits | counts | random | number;
  const Instant expiry = After(now, options.lifetime);
  if (number >= slots_.size()) slots_.resize(number + 1);
  slots_[number] = {expiry, key};
  if (expiry != kNever) expiring_.insert(slots_[number]);

  GrantSlot& slot = layout_.grant(key);
  slot.region.store(region.key, std::memory_order_release);
  // A fill ends the grant, or a reader could get the start of one version and the end of the next.
  slot.offset.store(RegionOffset::In(region.generation(), options.offset),
                    std::memory_order_release);
  slot.length.store(size, std::memory_order_release);
  slot.expiry.store(expiry.time_since_epoch() / std::chrono::nanoseconds(1),
                    std::memory_order_release);
  slot.access.store(options.access, std::memory_order_release);
  slot.key.store(key, std::memory_order_release);
  return key;
}

void Grants::Withdraw(uint64_t key) {
  const uint32_t number = key % UplinkLayout::kGrants;
  if (number >= slots_.size() || slots_[number].second != key) return;
  layout_.grant(key).key.store(0);
  expiring_.erase(std::exchange(slots_[number], {}));
  numbers_.Release(number);
}

}  // namespace weft
