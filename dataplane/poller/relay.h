// Carries channel records between uplinks and peers, and keeps endpoints told of their routes.
#pragma once

#include "dataplane/poller/messages.h"
#include "dataplane/poller/peer_table.h"
#include "dataplane/poller/uplink_table.h"

namespace weft::poller {

class Relay {
 public:
  Relay(UplinkTable& uplinks, PeerTable& peers) : uplinks_(uplinks), peers_(peers) {}

  // From an endpoint. `type` is kData, kSignal or kFlush.
  static void Forward(Uplink& from, MessageType type, const ChannelHeader& header,
                      ConstBytes payload);
  void OpenRoute(Uplink& uplink, const IpPort& gateway);
  // Tells all who may care that the endpoint is gone, and drops its routes.
  void Retire(Uplink& uplink);
  void AnnounceGone(FabricId fabric, EndpointId id);

  // From a peer.
  void Deliver(PeerGateway& peer, const ChannelMessage& message, ConstBytes payload);
  void OnFlush(PeerGateway& peer, const ChannelMessage& message);
  void OnFlushed(PeerGateway& peer, const ChannelMessage& message);
  void OnGone(PeerGateway& peer, const ChannelMessage& message);
  void OnWatch(PeerGateway& peer, const ChannelMessage& message);

  static void OnRouteUp(PeerGateway& peer);
  static void OnRouteDown(PeerGateway& peer);
  static void OnRouteFailed(PeerGateway& peer, const Status& cause);

 private:
  // Answers kGone if the destination does not exist, and nothing if it is reserved.
  Uplink* FindDestination(PeerGateway& peer, const ChannelMessage& message);

  UplinkTable& uplinks_;
  PeerTable& peers_;
};

}  // namespace weft::poller
