#pragma once

#include "dataplane/library/core/endings.h"
#include "dataplane/library/core/operations.h"
#include "dataplane/library/core/peers.h"
#include "dataplane/library/core/send_backlog.h"

namespace weft {

// Returns the loan that goes with an envelope, or with a long write's request. It may be empty.
Loan LendForEnvelope(PeerState& peer, Payload& source);

// Moves the bytes of a long message once it has met its receive, by the exchange of loans that
// dataplane/formats/channel_records.h describes. Long reads and writes of registrations use it too.
class Rendezvous {
 public:
  Rendezvous(const CloseState& close_state, const Operations& operations, Peers& peers,
             SendBacklog& backlog, Endings& endings)
      : close_state_(close_state),
        operations_(operations),
        peers_(peers),
        backlog_(backlog),
        endings_(endings) {}

  // The side that has the bytes lends them piece by piece, a few in each of its peer's turns.
  void StartLending(PeerState& peer, Op& source);
  size_t LendPieces(PeerState& peer);
  // `rest_only` says that the peer is fetching the envelope's loan.
  void OnAccepted(PeerState& peer, const Reply& reply, bool rest_only);
  void OnReturned(PeerState& peer, const Reply& reply);

  // The side that wants the bytes fetches the announced loan, and asks for the rest in pieces.
  void StartFetching(PeerState& peer, Op& destination, const Loan& announced);
  void OnPiece(PeerState& peer, const Piece& piece);
  // The loan's bytes have arrived, or the gateway has failed to bring them.
  void OnFetched(PeerState& peer, Op& destination, const Loan& loan);
  void OnLoanWithdrawn(PeerState& peer, Op& destination);

  // Either side may give up.
  void OnAborted(PeerState& peer, const Reply& reply);

 private:
  // Null if that operation has ended or failed, or is not with this peer.
  Op* FindLive(const PeerState& peer, uint64_t id) const;
  // The same for our half of the peer's operation with that id.
  Op* FindOtherHalf(const PeerState& peer, uint64_t id) const;
  // False if it must wait for room.
  bool LendNext(PeerState& peer, Op& source);
  // False if the loan is out of reach.
  bool Fetch(PeerState& peer, Op& destination, const Loan& loan);

  const CloseState& close_state_;
  const Operations& operations_;
  Peers& peers_;
  SendBacklog& backlog_;
  Endings& endings_;
};

}  // namespace weft
