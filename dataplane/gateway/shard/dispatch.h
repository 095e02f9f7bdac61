// Passes each record of an uplink, and each message of a peer, to the part that it concerns.
//
// The switches have no default, so the compiler names a new kind that they leave out.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "dataplane/gateway/bulk/bulk.h"
#include "dataplane/gateway/fairness/share_table.h"
#include "dataplane/gateway/peer/peer_gateway.h"
#include "dataplane/gateway/relay/relay.h"

namespace weft::gateway {

// Reads endpoints' up rings, as fast as their domains' shares allow. A record that the uplink's
// protocol does not have breaks its uplink.
class RecordDispatcher {
 public:
  RecordDispatcher(FairQueue& sent, Forwarder& forwarder, Relay& relay, Bulk& bulk)
      : sent_(sent), forwarder_(forwarder), relay_(relay), bulk_(bulk) {}

  // Reads some records now if nothing limits the domain, and otherwise when its turn comes.
  void Serve(Instant now, Uplink& uplink);
  // Reads all records out of turn. Returns their bytes, which nobody has been charged for.
  uint64_t DrainAll(Instant now, Uplink& uplink);

 private:
  uint64_t Drain(Instant now, Uplink& uplink, uint64_t budget);
  void AwaitTurn(Uplink& uplink);
  // Returns false if the record is malformed.
  bool Dispatch(Instant now, Uplink& uplink, UplinkKind kind, ConstBytes bytes);

  FairQueue& sent_;
  Forwarder& forwarder_;
  Relay& relay_;
  Bulk& bulk_;
};

// Hears all that happens at peer gateways. A message that is unknown or too short is ignored.
class MessageDispatcher final : public PeerObserver {
 public:
  MessageDispatcher(ShareTable& shares, Relay& relay, Bulk& bulk)
      : shares_(shares), relay_(relay), bulk_(bulk) {}

  // Messages come up through the transport, which does not pass the time along with each.
  void SetTime(Instant now) { now_ = now; }
  // Whether a peer has sent more than heartbeats since ForgetTraffic.
  bool saw_traffic() const { return saw_traffic_; }
  void ForgetTraffic() { saw_traffic_ = false; }

  void OnMessage(PeerGateway& peer, const SplitBytes& message) override;
  void OnRouteUp(Instant now, PeerGateway& peer) override;
  void OnRouteDown(Instant now, PeerGateway& peer) override;
  void OnRouteFailed(Instant now, PeerGateway& peer, const Status& cause) override;
  ErrorCode OnPullData(PullId id, const PullData& data) override;
  void OnPullDone(PullId id, ErrorCode error) override;
  ErrorCode ReadSource(PeerGateway& peer, const PullSource& source, const PullRoom& room) override;
  void OnSourceRead(PeerGateway& peer, const PullSource& source, uint64_t bytes) override;
  uint64_t AllowPull(PullId id, uint64_t wanted, uint64_t rest) override;

 private:
  // Returns false if the message is unknown or too short.
  bool Dispatch(PeerGateway& peer, MessageType type, ConstBytes bytes);
  void OnGone(PeerGateway& peer, const GoneMessage& message);

  ShareTable& shares_;
  Relay& relay_;
  Bulk& bulk_;
  Instant now_;
  bool saw_traffic_ = false;
  std::vector<std::byte> joined_;  // The last message that came split.
};

}  // namespace weft::gateway
