#pragma once

#include "dataplane/library/channel/paired_channels.h"
#include "dataplane/library/core/endings.h"
#include "dataplane/library/endpoint/connector.h"
#include "dataplane/library/messages/receives.h"

namespace weft {

// Follows whether each peer is there. When one is not, it fails that peer's operations and tells
// the program.
class Presence {
 public:
  Presence(const Bindings& bindings, const Operations& operations, Peers& peers, Reports& reports,
           SendBacklog& backlog, Endings& endings, Receives& receives, Connector& connector,
           PairedChannels& paired)
      : bindings_(bindings),
        operations_(operations),
        peers_(peers),
        reports_(reports),
        backlog_(backlog),
        endings_(endings),
        receives_(receives),
        connector_(connector),
        paired_(paired) {}

  void OnHeard(PeerState& peer) { Set(peer, {}); }
  // The peer may come back.
  void OnUnreachable(PeerState& peer, const Status& cause);
  // Both ends are alive, and one of them keeps lacking the room for their channel.
  void OnNoRoomForChannel(PeerState& peer, const Status& cause);
  // Deals with the peers that have been marked as lost. No channel may be in use.
  void BuryLostPeers();

 private:
  void Set(PeerState& peer, const Status& trouble);
  void FailOperations(PeerState& peer, const Status& cause);
  void ReportUnread(PeerState& peer, const Status& cause);

  const Bindings& bindings_;
  const Operations& operations_;
  Peers& peers_;
  Reports& reports_;
  SendBacklog& backlog_;
  Endings& endings_;
  Receives& receives_;
  Connector& connector_;
  PairedChannels& paired_;
};

}  // namespace weft
