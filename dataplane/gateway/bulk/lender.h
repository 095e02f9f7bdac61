// The source's half of pulls by RDMA read: it lends bounded pieces, and knows which are still out.
//
// A lease ends when its holder returns it, or else when its registration is gone. A return is
// answered with whether the source was valid throughout, so a late read never counts.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <vector>

#include "dataplane/formats/gateway_messages.h"
#include "dataplane/gateway/node/pins.h"
#include "dataplane/gateway/peer/peer_gateway.h"

namespace weft::gateway {

class Lender {
 public:
  class Sources {
   public:
    virtual Exposure Expose(const PeerGateway& peer, const PullSource& source) = 0;
    virtual void OnSourceRead(const PeerGateway& peer, const PullSource& source,
                              uint64_t bytes) = 0;

   protected:
    ~Sources() = default;
  };

  Lender(Sources& sources, Pins& pins) : sources_(sources), pins_(pins) {}

  void OnWanted(PeerGateway& peer, uint64_t number, ConstBytes body);
  void OnReturned(PeerGateway& peer, const LeaseReturnedMessage& message);
  void OnRouteDown(const PeerGateway& peer);

  // Each keeps `pending` until some leases have ended, and sees to it that they soon do: those of
  // the endpoint's withdrawn offers and grants, all of the endpoint's, and those of a push.
  void RecallWithdrawn(EndpointId endpoint, const Pending& pending);
  void RecallAll(EndpointId endpoint, const Pending& pending);
  void RecallPush(RequestId job, const Pending& pending);
  bool has_leases() const { return !leases_.empty(); }

  void Poll(Instant now);
  Instant NextDeadline() const { return recalls_.empty() ? kNever : recalls_.front().first; }

 private:
  using Key = std::pair<RouteId, uint64_t>;

  struct Lease {
    PeerGateway* peer = nullptr;  // Null once its route is down.
    LeaseRequest request;
    const std::byte* data = nullptr;  // The source's first byte.
    EndpointId endpoint = 0;
    Pins::Handle pin;
    bool granted = false;
    std::vector<Pending> until_ended;
  };

  void Grant(const Key& key);
  // kTryAgain if it would have to be lent afresh.
  ErrorCode Check(const Lease& lease);
  void RecallWhere(const std::function<bool(const Lease&)>& matches, const Pending& pending);
  void Revoke(const Key& key);
  void End(const Key& key);

  Sources& sources_;
  Pins& pins_;
  std::map<Key, Lease> leases_;
  std::map<RouteId, size_t> counts_;
  std::deque<std::pair<Instant, Key>> recalls_;
};

}  // namespace weft::gateway
