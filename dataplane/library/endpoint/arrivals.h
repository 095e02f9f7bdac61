#pragma once

#include "dataplane/library/channel/uplink_reader.h"
#include "dataplane/library/endpoint/connector.h"
#include "dataplane/library/endpoint/presence.h"
#include "dataplane/library/messages/quick_paths.h"
#include "dataplane/library/messages/rendezvous.h"
#include "dataplane/library/rma/region_operations.h"
#include "dataplane/library/rma/request_server.h"
#include "dataplane/library/rma/requests.h"

namespace weft {

// Hands each record from a peer, and each answer from the gateway, to the part that it is for. A
// new kind of record is routed here.
class Arrivals final : public UplinkListener, private CopyListener {
 public:
  struct Recipients {
    Receives& receives;
    Rendezvous& rendezvous;
    Requests& requests;
    RequestServer& request_server;
    RegionOperations& region_operations;
    Connector& connector;
    Presence& presence;
    GatewayCopies& copies;
    GatewayAtomics& atomics;
  };

  Arrivals(const EndpointSettings& settings, const CloseState& close_state,
           const Operations& operations, Peers& peers, Endings& endings, QuickPaths quick,
           Recipients to)
      : quick_(quick),
        to_(to),
        settings_(settings),
        close_state_(close_state),
        operations_(operations),
        peers_(peers),
        endings_(endings) {}

  [[gnu::flatten]] bool OnRecord(PeerState& peer, Transport transport, RecordKind kind,
                                 ConstBytes record) override {
    const std::optional<bool> more = quick_.TryDeliver(peer, transport, kind, record);
    return more ? *more : OnUnusualRecord(peer, transport, kind, record);
  }
  void OnPeerHeard(PeerState& peer) override { to_.presence.OnHeard(peer); }
  void OnPeerUnreachable(PeerState& peer, const Status& cause) override {
    to_.presence.OnUnreachable(peer, cause);
  }
  void OnPeerLost(PeerState& peer, const Status& cause) override { peers_.MarkLost(peer, cause); }
  void OnPeerLostInDoubt(PeerState& peer, bool has_sent_records) override;

  RemoteChannel* OnNewRemotePeer(const IpPort& gateway, EndpointId id) override;
  void OnRouteUp(const LibraryRoute& route) override;
  void OnRouteFailed(const LibraryRoute& route, const Status& cause) override;
  void OnCommandResult(const CommandResult& result) override;
  void OnAtomicResult(const AtomicResult& result, ConstBytes fetched) override;
  void OnEarlyNotice(PeerState* peer, const EarlyNotice& notice) override;
  void OnGatewayChanged(bool connected) override;

 private:
  [[gnu::noinline]] bool OnUnusualRecord(PeerState& peer, Transport transport, RecordKind kind,
                                         ConstBytes record);
  // These two return false if the record is malformed.
  [[gnu::noinline]] bool OnControlRecord(PeerState& peer, RecordKind kind, ConstBytes record);
  bool OnName(PeerState& peer, ConstBytes record) const;

  void OnCopied(const CopyRequest& copy, ErrorCode error) override;
  void OnCommandEnded(uint64_t op) override { endings_.CompleteIfFree(*operations_.Find(op)); }

  const QuickPaths quick_;
  const Recipients to_;
  const EndpointSettings& settings_;
  const CloseState& close_state_;
  const Operations& operations_;
  Peers& peers_;
  Endings& endings_;
};

}  // namespace weft
