#pragma once

#include <string>

#include "dataplane/library/channel/mailbox.h"
#include "dataplane/library/channel/paired_channels.h"
#include "dataplane/library/endpoint/presence.h"

namespace weft {

// The error for a peer of this node that reaches us by a pair when we would use the gateway, or the
// other way round.
Status PoliciesDiffer();

// Sets up the channels to peers of this node as the gateway introduces them, and watches their
// sockets.
class Pairings {
 public:
  // `listener` gets the last records of a peer whose socket has hung up.
  Pairings(const EndpointSettings& settings, const CloseState& close_state,
           const Bindings& bindings, Peers& peers, Reports& reports, Presence& presence,
           PairedChannels& paired, ChannelListener& listener)
      : settings_(settings),
        close_state_(close_state),
        bindings_(bindings),
        peers_(peers),
        reports_(reports),
        presence_(presence),
        paired_(paired),
        listener_(listener) {}

  void OnPairing(Pairing pairing);
  void OnRefusal(const Mailbox::Refusal& refusal);
  void OnShortage(EndpointId id, const Mailbox::Shortage& shortage);
  void OnEnded(EndpointId id);
  void CheckHealth(PeerState& peer);
  // Looks at the channels that a ring of the endpoint's doorbell may have been about.
  void Tick();

  // A clause for an error message, which is empty unless a channel has lately found no room here.
  std::string DescribeShortage() const;

 private:
  void Pair(PeerState& peer, Pairing pairing);
  // Gives up the peer's pairing, if it has one. False if both have joined it, so that it stays.
  bool Unpair(PeerState& peer);

  const EndpointSettings& settings_;
  const CloseState& close_state_;
  const Bindings& bindings_;
  Peers& peers_;
  Reports& reports_;
  Presence& presence_;
  PairedChannels& paired_;
  ChannelListener& listener_;
  std::string shortage_;  // Whom this process last had no room for, and why.
  Instant shortage_at_;
};

}  // namespace weft
