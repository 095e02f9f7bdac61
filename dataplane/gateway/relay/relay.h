// Carries records between this node's endpoints and other gateways, and sees them delivered.
//
// May use: dataplane/base, dataplane/formats, dataplane/memory, dataplane/ring,
// dataplane/transport, dataplane/gateway/peer, dataplane/gateway/fairness, dataplane/gateway/node,
// api/include.
#pragma once

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "dataplane/formats/gateway_messages.h"
#include "dataplane/gateway/peer/peer_table.h"
#include "dataplane/gateway/relay/forwarder.h"
#include "dataplane/gateway/relay/outbox_deliveries.h"
#include "dataplane/gateway/relay/uplink_table.h"
#include "dataplane/gateway/relay/waiting_senders.h"

namespace weft::gateway {

// Delivers the records that peers send, and keeps endpoints told of their routes and of peers that
// have gone. A record that can be neither delivered nor held is sent again from its outbox.
class Relay {
 public:
  Relay(UplinkTable& uplinks, PeerTable& peers, Forwarder& forwarder, OutboxDeliveries& deliveries,
        WaitingSenders& waiting_senders)
      : uplinks_(uplinks),
        peers_(peers),
        forwarder_(forwarder),
        deliveries_(deliveries),
        waiting_senders_(waiting_senders) {}

  void OpenRoute(Instant now, Uplink& uplink, const RouteRequest& request);
  // Tells busy endpoints how long their paths are, by which they size their windows.
  void TellRoundTrips(Instant now) {
    if (now >= round_trips_due_) [[unlikely]] {
      TellChangedRoundTrips(now);
    }
  }

  // Tells all who may care that the endpoint is gone, and drops its routes. A receiver that still
  // lacks records of the endpoint is told by its delivery, once it has them. Returns the bytes of
  // its last records.
  uint64_t Retire(Uplink& uplink);
  void AnnounceGone(FabricId fabric, EndpointId id);

  // These take what a peer has sent.
  void Deliver(Instant now, PeerGateway& peer, const RecordMessage& message, ConstBytes payload);
  void OnFlush(Instant now, PeerGateway& peer, const FlushMessage& message);
  void OnFlushed(PeerGateway& peer, const FlushedMessage& message);
  void OnGone(PeerGateway& peer, const GoneMessage& message);
  void OnWatch(PeerGateway& peer, const WatchMessage& message);
  void OnResend(PeerGateway& peer, const ResendMessage& message);

  void OnRouteUp(Instant now, PeerGateway& peer);
  void OnRouteDown(const PeerGateway& peer);
  void OnRouteFailed(const PeerGateway& peer, const Status& cause);

 private:
  using Uplinks = absl::flat_hash_set<Uplink*>;

  bool Place(Uplink& to, PeerGateway& peer, const RecordMessage& message, ConstBytes payload);
  [[gnu::cold]] void OnNotPlaced(Instant now, Uplink* to, PeerGateway& peer,
                                 const RecordMessage& message, size_t bytes);
  // `to` is what the table has for that id. An endpoint that has yet to re-attach has not ended.
  bool HasEnded(const Uplink* to, const PeerGateway& peer, EndpointId id) const;
  // Tells `asker` of the end, unless records of the ended endpoint are still on their way to it.
  // An `asker` of 0 is the peer itself, whose answer would reach all of its endpoints.
  void AnswerForEnded(PeerGateway& peer, EndpointId ended, EndpointId asker);

  void TellChangedRoundTrips(Instant now);

  // Returns null past kMaxRoutes.
  Route* AddRoute(Uplink& uplink, PeerGateway& peer);
  void DropRoute(Uplink& uplink, Route& route);
  const Uplinks& UsersOf(const PeerGateway& peer) const;

  UplinkTable& uplinks_;
  PeerTable& peers_;
  Forwarder& forwarder_;
  OutboxDeliveries& deliveries_;
  WaitingSenders& waiting_senders_;
  // The endpoints that have a route to each peer.
  absl::flat_hash_map<const PeerGateway*, Uplinks> users_;
  const Uplinks no_users_;
  Instant round_trips_due_;
};

}  // namespace weft::gateway
