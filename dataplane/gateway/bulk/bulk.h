// Moves the bytes that travel apart from records, and applies atomics. Each shard has one Bulk,
// which holds the parts and passes on the events that concern several of them.
//
// Copies starts and ends every copy. A pull's bytes are moved by one of three PullMethods, while
// PullSources and Leases serve it at the other end. All of them find memory by the RangeResolver.
//
// May use: dataplane/base, dataplane/formats, dataplane/memory, dataplane/link/rdma,
// dataplane/transport, dataplane/gateway/peer, dataplane/gateway/fairness, dataplane/gateway/node,
// dataplane/gateway/relay.
#pragma once

#include <poll.h>

#include <algorithm>
#include <vector>

#include "dataplane/gateway/bulk/copies.h"
#include "dataplane/gateway/bulk/early_pins.h"
#include "dataplane/gateway/bulk/incoming_atomics.h"
#include "dataplane/gateway/bulk/outgoing_atomics.h"
#include "dataplane/gateway/bulk/pings.h"
#include "dataplane/gateway/bulk/pulls_by_read.h"
#include "dataplane/gateway/bulk/pulls_by_sends.h"
#include "dataplane/gateway/bulk/pulls_within_node.h"

namespace weft::gateway {

class Bulk {
 public:
  // `receive_capacity` is that of the udp link.
  Bulk(UplinkTable& uplinks, PeerTable& peers, RegionTable& regions, Pins& pins, ShareTable& shares,
       SharedState& shared, CallQueue& calls, size_t receive_capacity);

  // Answers the command once nothing touches the loans and grants that the endpoint has withdrawn.
  void Fence(Uplink& uplink, CommandId id);
  void SendLeaseAhead(Uplink& uplink, const LeaseAhead& record);
  void OnResult(Instant now, const PeerGateway& peer, const ResultMessage& message);
  void OnRouteUp(Instant now, PeerGateway& peer);
  // `cause` is ok if the peer is being dialled again.
  void OnRouteDown(PeerGateway& peer, const Status& cause);

  // Keeps `pending` until the RDMA reads of a retired endpoint have ended, in both directions.
  void AwaitReadsOf(EndpointId endpoint, const Pending& pending);
  void ForgetFabric(FabricId fabric);
  // Ends all copies and pings.
  void FailAll(const Status& cause);
  // Blocks until no device writes any more. The reports that waited for that are then made.
  void StopReading();

  // RDMA reads must be seen to their end even after the shard has stopped serving, so they are
  // polled apart from the rest. Both return the work done.
  size_t PollReads(Instant now) {
    leases.Poll(now);
    if (!rails.is_open()) return 0;
    const size_t work = rails.Poll(now);
    return work + by_read.Poll(now);
  }
  size_t Poll(Instant now) { return pull_pacer.Poll() + copies.Poll(now); }
  Instant NextReadDeadline() const {
    return std::min(leases.NextDeadline(), by_read.NextDeadline());
  }
  Instant NextDeadline() const {
    return std::min(pull_pacer.NextDeadline(), copies.NextDeadline());
  }
  // Adds what to wait for. False if there is work already.
  bool PrepareToSleep(std::vector<pollfd>& waits) {
    return !by_read.has_work() && rails.PrepareToSleep(waits);
  }
  void FillStats(NodeStats& stats) const;

  IncomingLists lists;  // It is first, since all lists count against its budget.
  CopyTable copy_table;
  RangeResolver ranges;
  BulkStatistics statistics;
  PullSources sources;
  Leases leases;
  PullPacer pull_pacer;
  Rails rails;
  EarlyPins early_pins;
  PullsWithinNode within_node;
  PullsBySends by_sends;
  PullsByRead by_read;
  Copies copies;
  Pings pings;
  OutgoingAtomics outgoing_atomics;
  IncomingAtomics incoming_atomics;

 private:
  UplinkTable& uplinks_;
};

}  // namespace weft::gateway
