// The source's half of pulls by RDMA read: it leases pieces to peers, and knows which are still
// out.
//
// A lease ends when its holder returns it, or else when its pin is gone. A return is answered with
// whether the source was valid throughout, so a late read never counts.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "dataplane/gateway/bulk/pull_sources.h"
#include "dataplane/gateway/node/pins.h"

namespace weft::gateway {

class Leases {
 public:
  Leases(PullSources& sources, Pins& pins) : sources_(sources), pins_(pins) {}

  void OnLeaseWanted(Instant now, PeerGateway& peer, const LeaseWantedMessage& message,
                     ConstBytes body);
  void OnLeaseReturned(PeerGateway& peer, const LeaseReturnedMessage& message);
  void OnRouteDown(const PeerGateway& peer);

  // To recall leases is to keep `pending` until they have ended, and to see that they soon do.
  // These recall the leases of an endpoint's withdrawn loans and grants, all of an endpoint's, and
  // those of one push.
  void RecallWithdrawn(EndpointId endpoint, const Pending& pending);
  void RecallAll(EndpointId endpoint, const Pending& pending);
  void RecallPush(RequestId push, const Pending& pending);
  bool empty() const { return leases_.empty(); }

  void Poll(Instant now) {
    if (!recalls_.empty()) EnforceRecalls(now);
  }
  Instant NextDeadline() const;

 private:
  using Key = std::pair<RouteId, uint64_t>;

  struct Lease {
    PeerGateway* peer = nullptr;  // Null once its route is down.
    LeaseRequest request;
    const std::byte* data = nullptr;  // The first byte of the pull's source.
    EndpointId endpoint = 0;          // The endpoint whose loan or grant it is, or 0.
    Pins::Handle pin;
    bool issued = false;  // The peer has been told how to read it.
    std::vector<Pending> until_ended;
  };
  struct Recall {
    Key lease;
    Instant deadline = kNever;  // The next Poll sets it.
  };

  void Issue(const Key& key);
  // Says whether the lease still holds. kTryAgain if the source is valid but needs a new one.
  ErrorCode Check(const Lease& lease);
  void RecallWhere(const std::function<bool(const Lease&)>& matches, const Pending& pending);
  void EnforceRecalls(Instant now);
  void Revoke(const Key& key);
  void End(const Key& key);

  PullSources& sources_;
  Pins& pins_;
  std::map<Key, Lease> leases_;
  std::map<RouteId, size_t> counts_;
  std::deque<Recall> recalls_;
};

}  // namespace weft::gateway
