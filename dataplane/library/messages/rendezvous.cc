#include "dataplane/library/messages/rendezvous.h"

#include <algorithm>
#include <utility>

namespace weft {
namespace {

// Other peers get their turn during a long message.
constexpr size_t kPiecesPerTurn = 16;
// This is more than a sender can have lent at once.
constexpr uint32_t kMaxPiecesInFlight = 1024;

}  // namespace

Loan LendForEnvelope(PeerState& peer, Payload& source) {
  std::optional<Loan> loan = peer.mover->LendInPlace(source, true);
  // A copy would take staging from earlier messages that are matched and wait for it.
  if (!loan && peer.streaming.empty()) loan = peer.mover->LendFront(source);
  source.covered = loan.value_or(Loan{}).length;
  return loan.value_or(Loan{});
}

Op* Rendezvous::FindLive(const PeerState& peer, uint64_t id) const {
  Op* op = operations_.Find(id);
  return op != nullptr && op->peer == peer.handle && !op->failed() ? op : nullptr;
}

Op* Rendezvous::FindOtherHalf(const PeerState& peer, uint64_t id) const {
  Op* found = nullptr;
  operations_.ForEach([&](Op& op) {
    if (op.peer == peer.handle && op.exchange.other_half == id && !op.failed()) found = &op;
  });
  return id != 0 ? found : nullptr;
}

void Rendezvous::StartLending(PeerState& peer, Op& source) {
  peer.streaming.PushBack(source);
  backlog_.Add(peer);
}

size_t Rendezvous::LendPieces(PeerState& peer) {
  size_t pieces = 0;
  while (pieces < kPiecesPerTurn && !peer.streaming.empty() &&
         LendNext(peer, *peer.streaming.first())) {
    ++pieces;
  }
  return pieces;
}

bool Rendezvous::LendNext(PeerState& peer, Op& source) {
  Payload& payload = source.payload;
  if (!peer.channel->HasRoom(sizeof(Piece))) return false;
  std::optional<Loan> loan = peer.mover->LendInPlace(payload, false);
  if (!loan) loan = peer.mover->LendCopy(payload);
  if (payload.trouble == Payload::Trouble::kRegistrationClosed) {
    endings_.Fail(source, NoSuchRegistration());
    return true;
  }
  if (payload.trouble == Payload::Trouble::kRefilled) {
    endings_.Fail(source, RegionNotWhole(), Endings::Tell::kPeer);
    return true;
  }
  if (!loan) return false;
  payload.loans += loan->key != 0 ? 1 : 0;
  const Piece piece{source.exchange.other_half, source.id, *loan};
  if (!peer.channel->TrySend(RecordKind::kPiece, Pressure::kStop, AsBytes(piece), {})) return false;
  payload.covered += loan->length;
  if (payload.covered == payload.length) {
    peer.streaming.Remove(source);
    endings_.Succeed(source);
  }
  return true;
}

void Rendezvous::OnAccepted(PeerState& peer, const Reply& reply, bool rest_only) {
  Op* source = FindLive(peer, reply.your_id);
  if (source == nullptr) {
    // Our half failed while the peer was out of reach.
    if (close_state_.closed()) return;
    return backlog_.SendReply(peer, RecordKind::kAbort, {reply.my_id, reply.your_id});
  }
  Payload& payload = source->payload;
  if (source->stage != Op::Stage::kAnnounced || reply.value > payload.length ||
      (rest_only && reply.value <= payload.covered)) {
    return peers_.MarkBroken(peer, "it accepted what was not announced");
  }
  if (!rest_only && std::exchange(payload.loans, 0) != 0) {
    payload.covered = 0;
    peer.mover->Reclaim(source->id, payload, source->exchange.envelope_loan);
  }
  source->exchange.other_half = reply.my_id;
  payload.length = reply.value;
  payload.length == 0 ? endings_.Succeed(*source) : StartLending(peer, *source);
}

void Rendezvous::OnReturned(PeerState& peer, const Reply& reply) {
  Op* source = FindLive(peer, reply.your_id);
  if (source == nullptr) return;
  if (source->payload.loans == 0 ||
      !peer.mover->Reclaim(source->id, source->payload, reply.value)) {
    return peers_.MarkBroken(peer, "it returned what it was not lent");
  }
  --source->payload.loans;
  // A receiver that wanted more than the loan in the envelope would have said so by now.
  if (source->stage == Op::Stage::kAnnounced) source->AwaitEnd();
  endings_.CompleteIfFree(*source);
}

void Rendezvous::OnAborted(PeerState& peer, const Reply& reply) {
  Op* op = reply.your_id != 0 ? FindLive(peer, reply.your_id) : FindOtherHalf(peer, reply.my_id);
  if (op == nullptr) return;
  endings_.Fail(*op, op->payload.SourcesAreIntact()
                         ? Status(ErrorCode::kCancelled, "it gave up on the message")
                         : RegionNotWhole());
}

void Rendezvous::StartFetching(PeerState& peer, Op& destination, const Loan& announced) {
  const Reply accept{destination.exchange.other_half, destination.id, destination.payload.length};
  const Loan wanted{announced.key, announced.offset, std::min(announced.length, accept.value)};
  if (wanted.key != 0 && wanted.length != 0 && Fetch(peer, destination, wanted)) {
    if (wanted.length != accept.value) backlog_.SendReply(peer, RecordKind::kAcceptRest, accept);
    return;
  }
  backlog_.SendReply(peer, RecordKind::kAccept, accept);
  if (accept.value == 0) endings_.Succeed(destination);
}

void Rendezvous::OnPiece(PeerState& peer, const Piece& piece) {
  Op* destination = FindLive(peer, piece.receive_id);
  if (destination == nullptr) {
    // Our half has failed. A read may have done so before it knew whom to tell.
    peer.mover->Skip(piece.loan);
    // A request that is still ending will be answered with its cause, which an abort would hide.
    const Op* ending = operations_.Find(piece.receive_id);
    const bool answered_later = ending && ending->peer == peer.handle && ending->served();
    if (close_state_.closed() || answered_later) return;
    return backlog_.SendReply(peer, RecordKind::kAbort, {piece.send_id, piece.receive_id});
  }
  const Payload& payload = destination->payload;
  const bool takes_pieces = destination->stage == Op::Stage::kMoving &&
                            destination->way() == OpRma::Way::kPeer && !destination->is_atomic();
  const bool sound = takes_pieces && piece.loan.length != 0 &&
                     piece.loan.length <= payload.length - payload.covered &&
                     payload.commands < kMaxPiecesInFlight;
  if (sound) destination->exchange.other_half = piece.send_id;
  if (!sound || !Fetch(peer, *destination, piece.loan)) {
    peers_.MarkBroken(peer, "a piece does not fit its message");
  }
}

bool Rendezvous::Fetch(PeerState& peer, Op& destination, const Loan& loan) {
  using Fetched = Mover::Fetched;
  const Fetched fetched = peer.mover->Fetch(loan, destination.id, destination.payload);
  if (fetched == Fetched::kOutOfReach) return false;
  destination.payload.covered += loan.length;
  if (fetched == Fetched::kDone) OnFetched(peer, destination, loan);
  if (fetched == Fetched::kWithdrawn) endings_.Fail(destination, PeerGone());
  if (fetched == Fetched::kRefilled) {
    endings_.Fail(destination, RegionNotWhole(), Endings::Tell::kPeer);
  }
  return true;
}

void Rendezvous::OnFetched(PeerState& peer, Op& destination, const Loan& loan) {
  if (destination.payload.trouble == Payload::Trouble::kRegistrationClosed) {
    return endings_.Fail(destination, NoSuchRegistration());
  }
  OpExchange& exchange = destination.exchange;
  if (loan.key != 0) {
    backlog_.SendReply(peer, RecordKind::kReturned,
                       {exchange.other_half, destination.id, loan.key});
  }
  exchange.fetched += loan.length;
  if (exchange.fetched == destination.payload.length) endings_.Succeed(destination);
}

void Rendezvous::OnLoanWithdrawn(PeerState& peer, Op& destination) {
  if (destination.operation != Operation::kRead) {
    return endings_.Fail(destination, {ErrorCode::kCancelled, "it withdrew the message"},
                         Endings::Tell::kPeer);
  }
  // Only the owner knows whether it closed the registration or gave up on us. Its answer to the
  // request says which, and the abort makes sure that one comes.
  backlog_.SendReply(peer, RecordKind::kAbort, {destination.exchange.other_half, destination.id});
}

}  // namespace weft
