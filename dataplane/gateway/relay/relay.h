// Carries channel records between uplinks and peers, and keeps endpoints told of their routes.
#pragma once

#include "dataplane/formats/gateway_messages.h"
#include "dataplane/gateway/peer/peer_table.h"
#include "dataplane/gateway/relay/outbox_deliveries.h"
#include "dataplane/gateway/relay/uplink_table.h"
#include "dataplane/gateway/relay/waiting_senders.h"

namespace weft::gateway {

class Relay {
 public:
  Relay(UplinkTable& uplinks, PeerTable& peers, OutboxDeliveries& deliveries,
        WaitingSenders& waiting_senders)
      : uplinks_(uplinks),
        peers_(peers),
        deliveries_(deliveries),
        waiting_senders_(waiting_senders) {}

  // From an endpoint. `type` is kData, kSignal or kFlush.
  void Forward(Uplink& from, MessageType type, const ChannelHeader& header, ConstBytes payload);
  void OpenRoute(Uplink& uplink, const IpPort& gateway);
  // Tells all who may care that the endpoint is gone, and drops its routes. Those for whom the
  // courier has records of it are left to the courier.
  void Retire(Uplink& uplink);
  void AnnounceGone(FabricId fabric, EndpointId id);

  // From a peer.
  void Deliver(PeerGateway& peer, const ChannelMessage& message, ConstBytes payload);
  void OnFlush(PeerGateway& peer, const ChannelMessage& message);
  void OnFlushed(PeerGateway& peer, const ChannelMessage& message);
  void OnGone(PeerGateway& peer, const ChannelMessage& message);
  void OnWatch(PeerGateway& peer, const ChannelMessage& message);
  void OnResend(PeerGateway& peer, const ChannelMessage& message);

  void OnRouteUp(PeerGateway& peer);
  static void OnRouteDown(PeerGateway& peer);
  void OnRouteFailed(PeerGateway& peer, const Status& cause);

 private:
  // Answers kGone if the destination does not exist, unless it is reserved or the courier has
  // records of it for the source.
  Uplink* FindDestination(PeerGateway& peer, const ChannelMessage& message);
  [[gnu::cold]] void OnNoDestination(PeerGateway& peer, const ChannelMessage& message);
  [[gnu::cold]] void OnNotPlaced(Uplink* to, PeerGateway& peer, const ChannelMessage& message,
                                 size_t bytes);

  UplinkTable& uplinks_;
  PeerTable& peers_;
  OutboxDeliveries& deliveries_;
  WaitingSenders& waiting_senders_;
};

}  // namespace weft::gateway
