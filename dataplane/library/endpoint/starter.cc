#include "dataplane/library/endpoint/starter.h"

#include "dataplane/library/rma/rma_calls.h"

namespace weft {

void Starter::Admit(Op& op) {
  if (op.operation == Operation::kReceive) return workers_.receives.Post(op);
  // Its peer may have been lost while it waited for a trigger.
  const PeerState* peer = peers_.Find(op.peer);
  if (peer != nullptr && !peer->lost.ok()) return endings_.Fail(op, peer->lost);
  if (ordering_.Admit(op)) Start(op);
}

void Starter::StartHeld() {
  ordering_.StartHeld([this](Op& op) { Start(op); });
}

void Starter::Start(Op& op) {
  op.operation == Operation::kSend ? workers_.sends.Start(*peers_.Find(op.peer), op) : StartRma(op);
}

void Starter::StartRma(Op& op) {
  using Way = OpRma::Way;
  const Way way = op.rma->way;
  GatherInputs(*op.rma);
  // Bulk that lies in a region moves in place.
  if (way == Way::kGateway || (way == Way::kPeer && op.payload.length > kMaxOrderedBytes)) {
    if (op.operation == Operation::kRead && (way == Way::kGateway || !op.payload.scattered())) {
      op.payload.FindDestinations(regions_);
    } else if (op.operation == Operation::kWrite && !op.payload.FindSources(regions_)) {
      return endings_.Fail(op, RegionNotWhole());
    }
  }
  switch (way) {
    case Way::kPeer:
      return workers_.requests.Start(*peers_.Find(op.peer), op);
    case Way::kMapping:
      return workers_.region_operations.ApplyToMapping(op);
    case Way::kGateway:
      return workers_.region_operations.StartAtGateway(op);
  }
}

size_t Starter::TakeTurn(PeerState& peer) {
  size_t work = endings_.EndTransmitted(peer);
  workers_.answers.AnnounceRoom(peer);
  work += backlog_.SendOwedReplies(peer);
  if (!peer.replies.empty()) return work;
  // Envelopes and requests go first, so that their replies travel while the pieces are copied.
  for (;; ++work) {
    const Op* send = peer.waiting.first();
    const Op* request = peer.requests.first();
    // A request may pass a message that is held up, but no message passes a request.
    const bool sends_turn =
        send != nullptr && (request == nullptr || send->serial < request->serial);
    if (sends_turn && workers_.sends.SendFirst(peer)) continue;
    if (request == nullptr || !workers_.requests.SendFirst(peer)) break;
  }
  return work + workers_.rendezvous.LendPieces(peer);
}

}  // namespace weft
