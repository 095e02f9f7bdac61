// Turns the keys in commands and messages into checked ranges of this node's memory: a region, an
// endpoint's staging, or what its loan or grant opens.
//
// A range is resolved again for every piece that the poller copies or sends. So whoever withdraws a
// key has nothing to wait for but RDMA reads, which devices carry out on their own.
#pragma once

#include "dataplane/gateway/bulk/copy.h"
#include "dataplane/gateway/node/region_table.h"
#include "dataplane/gateway/relay/uplink_table.h"

namespace weft::gateway {

struct NamedRange {
  EndpointId endpoint = 0;  // The key is a region's if this is 0, or else a grant's or a loan's.
  uint64_t key = 0;
  uint64_t offset = 0;  // It counts from the start of what the key opens.
  uint64_t length = 0;
};

class RangeResolver {
 public:
  RangeResolver(UplinkTable& uplinks, RegionTable& regions)
      : uplinks_(uplinks), regions_(regions) {}

  // Resolves what a gateway names, which may be this one. A grant's endpoint must have
  // `capability`, and a loan serves only plain reads.
  CheckedRange Resolve(FabricId fabric, const NamedRange& range, Access access,
                       Capabilities capability = Capabilities::kRma);

  // Resolves this node's end of a pull or a push: all of it, or a part of a push's source. A list
  // is resolved as one range, with its gaps.
  CheckedRange LocalRange(const Copy& copy) { return LocalRange(copy, 0, copy.local_bytes()); }
  CheckedRange LocalRange(const Copy& copy, uint64_t offset, uint64_t length);
  // Says whether a pull's destination may still be written, and still has its pages.
  ErrorCode CheckDestination(const Copy& pull);

 private:
  CheckedRange InLoan(const Uplink& lender, uint64_t key, uint64_t offset, uint64_t length);
  CheckedRange InGrant(const Uplink& grantor, const NamedRange& range, Access access);

  UplinkTable& uplinks_;
  RegionTable& regions_;
};

}  // namespace weft::gateway
