// Measures the round trip to another gateway over the connection that carries its traffic.
#pragma once

#include <functional>
#include <map>

#include "dataplane/formats/gateway_messages.h"
#include "dataplane/gateway/node/node_types.h"
#include "dataplane/gateway/peer/peer_gateway.h"

namespace weft::gateway {

class Pings {
 public:
  // One kind of message answers both pings and copies, so pings are numbered above this.
  static constexpr RequestId kFirstRequest = kFirstAtomicRequest / 2;
  // Called on the poller thread. kTryAgain means that the connection broke meanwhile.
  using Done = std::function<void(Result<PingReply>)>;

  // The ping waits for the peer to be dialled, and then queues as a message of `owner` would.
  RequestId Start(Instant now, PeerGateway& peer, Done done,
                  EndpointId owner = PeerGateway::kGateway);
  void Cancel(RequestId id) { End(id, Status(ErrorCode::kCancelled, "it was cancelled")); }
  void FailAll(const Status& cause);

  static void OnPing(PeerGateway& peer, const PingMessage& message);
  void OnResult(Instant now, const PeerGateway& peer, const ResultMessage& message);
  void OnRouteUp(Instant now, const PeerGateway& peer);
  // `cause` is ok if the peer is being dialled again.
  void OnRouteDown(const PeerGateway& peer, const Status& cause);

 private:
  struct Ping {
    PeerGateway* peer = nullptr;
    EndpointId owner = PeerGateway::kGateway;
    Done done;
    Instant sent_at;
  };

  static void Send(Instant now, RequestId id, Ping& ping);
  void End(RequestId id, Result<PingReply> result);

  RequestId last_request_ = kFirstRequest;
  std::map<RequestId, Ping> pings_;
};

}  // namespace weft::gateway
