// The source's half of pulls by RDMA read: it leases ranges to peers, and knows which are still
// out.
//
// A lease ends when its holder returns it, or else when its pin is gone. Nobody is told that leased
// memory is free before then, so a read that the device completes has the right bytes, and its
// reader need not ask. Only a grant can end unannounced, by expiring, so its lease has a term.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include "dataplane/gateway/bulk/pull_sources.h"
#include "dataplane/gateway/node/pins.h"
#include "dataplane/transport/range_set.h"

namespace weft::gateway {

class Leases {
 public:
  Leases(UplinkTable& uplinks, PullSources& sources, Pins& pins)
      : uplinks_(uplinks), sources_(sources), pins_(pins) {}

  // Leases a loan or a push that the peer is about to hear of, so that it can read at once. It
  // leaves out what has yet to be pinned or is beyond the bounds, and the peer asks for that.
  // `ranges` walks the `bytes` of the source that will be read.
  void SendAhead(PeerGateway& peer, const PullSource& source, RangeList::Cursor ranges,
                 uint64_t bytes);
  void OnLeaseWanted(PeerGateway& peer, const LeaseWantedMessage& message);
  void OnLeaseUsed(PeerGateway& peer, const LeaseUsedMessage& message);
  void OnRouteDown(const PeerGateway& peer);

  // To recall leases is to keep `pending` until they have ended, and to see that they soon do.
  // These recall the leases of an endpoint's withdrawn loans and grants, all of an endpoint's, and
  // those of one push.
  void RecallWithdrawn(EndpointId endpoint, const Pending& pending);
  void RecallAll(EndpointId endpoint, const Pending& pending);
  void RecallPush(RequestId push, const Pending& pending);
  bool empty() const { return leases_.empty(); }

  void Poll(Instant now) {
    if (!leases_.empty() || !deadlines_.empty()) Tend(now);
  }
  Instant NextDeadline() const;

 private:
  // The first two parts of the source's name, and then the lease's number.
  using Key = std::tuple<uint64_t, uint64_t, uint64_t>;

  struct Lease {
    PeerGateway* peer = nullptr;  // Null once its route is down.
    RouteId route = 0;
    PullSource source;
    uint64_t at = 0;          // It must hold this byte, counted from the start of the source.
    EndpointId endpoint = 0;  // The endpoint whose loan, grant or push it is, or 0.
    std::weak_ptr<Pin> pin;
    // Keeps the pin while a read is sure to come. A lease that may lie unused lets it be evicted.
    Pins::Handle busy_pin;
    Instant last_used;
    bool ahead = false;
    bool standing = false;
    bool recalled = false;  // The peer has been asked for it.
    bool enforced = false;  // It has a deadline, or has lost its pin.
    std::vector<Pending> until_ended;
  };
  using Entry = std::map<Key, Lease>::iterator;

  // The leases of one connection.
  struct Account {
    size_t wanted = 0;
    size_t ahead = 0;
    std::map<EndpointId, size_t> ahead_by_endpoint;
  };

  // Returns the part of the source that needs no further lease ahead. It holds `at`, or is empty.
  Range IssueAhead(PeerGateway& peer, const PullSource& source, const CheckedRange& bytes,
                   uint64_t at);
  bool HasRoomAhead(RouteId route, EndpointId endpoint) const;
  bool ShouldStand(const PullSource& source);
  Entry Add(Lease lease);
  // Tells the peer how to read, and returns what, as offsets of a PullSource. If it cannot, it ends
  // the lease and returns an empty range.
  Range Issue(Entry entry);
  bool IsValid(const Lease& lease);
  // Asks for the lease back, and leaves the peer to finish its reads.
  static void AskBack(Entry entry);
  void Recall(Entry entry, const Pending& pending);
  void Tend(Instant now);
  void Sweep(Instant now);
  void RevokeWhere(const std::function<bool(const Lease&)>& matches);
  void Revoke(const Key& key);
  void End(const Key& key);

  UplinkTable& uplinks_;
  PullSources& sources_;
  Pins& pins_;
  std::map<Key, Lease> leases_;
  std::map<RouteId, Account> accounts_;
  // When each recalled lease loses its pin, the earliest first.
  std::deque<std::pair<Instant, Key>> deadlines_;
  // The keys of the grants that were leased last, each at the place that its low bits pick.
  std::array<uint64_t, 256> recent_grants_{};
  uint64_t last_number_ = 0;
  uint64_t revocations_seen_ = 0;
  Instant next_sweep_;
};

}  // namespace weft::gateway
