// The source's side of pulls, by whichever method they move: it finds the bytes that a pull names,
// counts what has left, and gives turns while a rate limits that.
#pragma once

#include "dataplane/gateway/bulk/bulk_statistics.h"
#include "dataplane/gateway/bulk/copy.h"
#include "dataplane/gateway/bulk/range_resolver.h"
#include "dataplane/gateway/fairness/source_pacer.h"
#include "dataplane/gateway/node/sibling_pulls.h"

namespace weft::gateway {

class PullSources {
 public:
  PullSources(UplinkTable& uplinks, CopyTable& copies, RangeResolver& ranges, RegionTable& regions,
              IncomingLists& lists, BulkStatistics& statistics, FairQueue& sent_queue,
              const SiblingPulls& sibling_pulls);

  // All of `source` comes from the peer, and is untrusted. A list is resolved as one range.
  CheckedRange Resolve(const PeerGateway& peer, const PullSource& source);
  // The same, but a failure does not count as a refusal.
  CheckedRange Find(const PeerGateway& peer, const PullSource& source);
  // Resolves `source`, and copies a part of it for sending.
  ErrorCode Read(const PeerGateway& peer, const PullSource& source, const PullRoom& room);
  // The endpoint whose loan, grant or push the source is, or null.
  Uplink* OwnerOf(const PeerGateway& peer, const PullSource& source);
  void CountSent(const PeerGateway& peer, const PullSource& source, uint64_t bytes);

  // Tells the peer whether its pulls from here need turns.
  static void AnnouncePacing(PeerGateway& peer, bool paces);
  void OnTurnWanted(PeerGateway& peer, const TurnWantedMessage& message);
  void OnRouteDown(const PeerGateway& peer) { pacer_.OnRouteDown(&peer); }

 private:
  // Copies from `from`, by its list if it has one.
  ErrorCode Gather(const CheckedRange& from, const RangeList* list, const PullRoom& room);
  // The share of the domain whose memory the source is, or null if there is no such source.
  SharePtr ShareOf(const PeerGateway& peer, const PullSource& source);

  UplinkTable& uplinks_;
  CopyTable& copies_;
  RangeResolver& ranges_;
  RegionTable& regions_;
  IncomingLists& lists_;
  BulkStatistics& statistics_;
  const SiblingPulls& sibling_pulls_;
  SourcePacer pacer_;
};

}  // namespace weft::gateway
