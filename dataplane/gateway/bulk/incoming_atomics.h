// Applies the atomics that gateways, this one included, send to this node's regions and grants.
#pragma once

#include <string_view>

#include "dataplane/gateway/bulk/atomic_sessions.h"
#include "dataplane/gateway/bulk/bulk_statistics.h"
#include "dataplane/gateway/bulk/range_resolver.h"
#include "dataplane/gateway/peer/peer_table.h"

namespace weft::gateway {

class IncomingAtomics {
 public:
  IncomingAtomics(UplinkTable& uplinks, RegionTable& regions, RangeResolver& ranges,
                  BulkStatistics& statistics, const IpPort& own_address)
      : uplinks_(uplinks),
        regions_(regions),
        ranges_(ranges),
        statistics_(statistics),
        own_address_(own_address) {}

  // A repeated atomic gets the answer that it had before, and is not applied again.
  void OnRequest(PeerGateway& peer, const AtomicMessage& message, ConstBytes body);
  // Asks after the peer's endpoints that have sessions here, as news of their end may have been
  // lost.
  void OnRouteUp(PeerGateway& peer);

  AtomicSessions& sessions() { return sessions_; }
  const AtomicSessions& sessions() const { return sessions_; }
  void ForgetLocal(FabricId fabric, EndpointId id) { sessions_.Forget(fabric, own_address_, id); }
  // Leaves out the sessions of other shards, of fabrics that are gone, and of this shard's
  // endpoints that are not reserved.
  Status Restore(std::string_view saved, const PeerTable& peers);

 private:
  AtomicSessions::Outcome Execute(const PeerGateway& peer, const AtomicMessage& message,
                                  ConstBytes body);

  UplinkTable& uplinks_;
  RegionTable& regions_;
  RangeResolver& ranges_;
  BulkStatistics& statistics_;
  const IpPort own_address_;
  AtomicSessions sessions_{AtomicSessions::Limits()};
};

}  // namespace weft::gateway
