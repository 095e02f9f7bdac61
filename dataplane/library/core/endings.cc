#include "dataplane/library/core/endings.h"

#include <utility>

#include "dataplane/base/text.h"

namespace weft {
namespace {

std::string_view Preposition(Operation operation) {
  if (operation == Operation::kSend || operation == Operation::kWrite) return " to ";
  if (operation == Operation::kReceive || operation == Operation::kRead) return " from ";
  return operation >= Operation::kRemoteRead ? " by " : " on ";
}

// Whether its target may yet carry it out, though we have given up.
bool MayTakeEffect(const Op& op, const Status& cause) {
  const bool cut_off =
      cause.code() == ErrorCode::kPeerUnreachable || cause.code() == ErrorCode::kGatewayUnavailable;
  return cut_off && op.outbound() && op.operation != Operation::kRead && op.has_left();
}

}  // namespace

void Endings::SucceedOnceSent(PeerState& peer, Op& op) {
  const CompletionLevel level = op.options.level;
  op.exchange.awaits_done = level == CompletionLevel::kDelivery;
  op.exchange.mark = peer.channel->Mark();
  if (level != CompletionLevel::kTransmit || peer.channel->HasPassed(op.exchange.mark)) {
    return Succeed(op);
  }
  peer.transmitting.PushBack(op);
  holders_.backlog.Add(peer);
}

size_t Endings::EndTransmitted(PeerState& peer) {
  size_t count = 0;
  for (; !peer.transmitting.empty(); ++count) {
    Op& op = *peer.transmitting.first();
    if (!peer.channel->HasPassed(op.exchange.mark)) break;
    peer.transmitting.Remove(op);
    Succeed(op);
  }
  return count;
}

void Endings::Fail(Op& op, const Status& cause, Tell tell) {
  if (op.failed()) return;
  PeerState* peer = holders_.peers.Find(op.peer);
  // A peer may hear of a write by its early notice, and close before the usual one has left.
  if (op.exchange.has_early_notice && op.is_notice() && cause.code() == ErrorCode::kPeerGone) {
    Unlist(op, peer);
    return Succeed(op);
  }
  op.outcome.status = Describe(op, peer, cause);
  Unlist(op, peer);
  op.AwaitEnd();
  op.exchange.awaits_done = op.exchange.owes_receipt = false;
  if (op.way() == OpRma::Way::kGateway) {
    holders_.atomics.Forget(op.rma->gateway_atomic);
  } else if (tell == Tell::kPeer && op.exchange.other_half != 0 && !op.served()) {
    holders_.backlog.SendReply(*peer, RecordKind::kAbort, {op.exchange.other_half, op.id});
  }
  if (op.payload.commands != 0) holders_.copies.Cancel(op.payload);
  if (std::exchange(op.payload.loans, 0) != 0) peer->mover->Abort(op.id, op.payload);
  CompleteIfFree(op);
}

void Endings::Withdraw(Op& op) {
  Unlist(op, holders_.peers.Find(op.peer));
  op.outcome.silent = true;
  Succeed(op);
}

Status Endings::Describe(const Op& op, const PeerState* peer, const Status& cause) const {
  std::string_view subject = op.served() ? endpoint_name_ : "any peer";
  if (peer != nullptr) subject = peer->name;
  const bool on_region = op.rma != nullptr && op.rma->region != nullptr && !op.rma->notice;
  return {cause.code(), Concat(OperationName(op.operation), Preposition(op.operation),
                               on_region ? op.rma->region->name : subject,
                               on_region && peer != nullptr ? ", for " + peer->name + "," : "",
                               " failed: ", cause.message(),
                               MayTakeEffect(op, cause) ? "; its outcome is unknown" : "")};
}

void Endings::Unlist(Op& op, PeerState* peer) {
  switch (op.stage) {
    case Op::Stage::kTriggered:
      return op.order.trigger->RemoveTrigger(op.order.threshold, &op);
    case Op::Stage::kHeld:
      return holders_.ordering.Unhold(op);
    case Op::Stage::kPosted:
      return holders_.posted.Remove(op);
    case Op::Stage::kWaiting:
      return peer->waiting.Remove(op);
    case Op::Stage::kRequesting:
      return peer->requests.Remove(op);
    case Op::Stage::kStreaming:
      return peer->streaming.Remove(op);
    case Op::Stage::kTransmitting:
      return peer->transmitting.Remove(op);
    case Op::Stage::kNew:
    case Op::Stage::kAnnounced:
    case Op::Stage::kMoving:
    case Op::Stage::kEnding:
      return;
  }
}

// NOLINTNEXTLINE(misc-no-recursion)
void Endings::Complete(Op& op) {
  PeerState* peer = holders_.peers.Find(op.peer);
  Op* parent = op.multi_receive.parent;
  // A buffer that filled up is released with its last message, and needs no entry of its own.
  const bool last = parent != nullptr && --parent->multi_receive.unfinished_messages == 0 &&
                    parent->stage == Op::Stage::kEnding && !parent->failed();
  if (last) parent->outcome.silent = true;
  if (op.exchange.owes_receipt && peer != nullptr) {
    holders_.backlog.SendReply(*peer, RecordKind::kDone, {op.exchange.other_half});
  }
  // No push of it will be repeated now, so the peer may forget its early notice.
  if (op.exchange.has_early_notice && op.failed() && peer != nullptr) {
    holders_.backlog.SendReply(*peer, RecordKind::kAbort, {0, op.id});
  }
  if (op.served()) {
    served_reports_.ReportEnd(op, peer);
  } else if (!op.outcome.silent) {
    reports_.ReportEnd(op, peer, last || op.multi);
  }

  if (op.outbound()) {
    holders_.operations.FreeSendPlace();
    holders_.ordering.Leave(op);
    if (peer != nullptr) stalls_.OnFinished(*peer);
  } else if (op.operation == Operation::kReceive && parent == nullptr) {
    holders_.operations.FreeReceivePlaces(1);
  }
  if (peer != nullptr) --peer->UnfinishedLike(op);
  chores_.OnOperationEnded();
  op.Clear();
  holders_.operations.Release(op);
  if (parent != nullptr) CompleteIfFree(*parent);
}

}  // namespace weft
