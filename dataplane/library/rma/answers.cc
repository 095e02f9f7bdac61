#include "dataplane/library/rma/answers.h"

#include <algorithm>
#include <utility>

namespace weft {
namespace {

// This is more than the longest send queue and the requests under way can hold.
constexpr uint32_t kMaxNotificationsDespiteCrowding = (1 << 20) + kRequestBudget;

Fault FaultOfFailed(const Op& op) {
  if (op.payload.trouble == Payload::Trouble::kRegistrationClosed) return Fault::kKey;
  return op.rma->fault != Fault::kNone ? op.rma->fault : Fault::kAbandoned;
}

}  // namespace

void Answers::ReportEnd(Op& op, PeerState* peer) {
  // The peer hears of our closing instead.
  if (close_state_.closed()) return;
  Reply answer{op.exchange.other_half, op.rma->weight};
  if (op.failed()) {
    reports_.CountError(op.outcome.status);
    answer.value = static_cast<uint64_t>(FaultOfFailed(op));
    if (peer != nullptr) backlog_.SendReply(*peer, RecordKind::kDone, answer);
    return;
  }

  if (!op.outcome.silent) TellProgram(op, peer);
  // An early notice is no request.
  if (peer == nullptr || !peer->lost.ok() || op.rma->weight == 0) return;
  if (op.options.has_data && IsCrowded(op.operation)) {
    PeerState::RequestAccount& account = peer->request_account;
    if (++account.notifications_despite_crowding > kMaxNotificationsDespiteCrowding) {
      return peers_.MarkBroken(*peer, "it ignores that the queue for notifications is full");
    }
    if (!std::exchange(account.told_crowded, true)) {
      backlog_.SendReply(*peer, RecordKind::kDone, {.value = 1});
    }
    backlog_.Add(*peer);
  }
  backlog_.SendReply(*peer, RecordKind::kDone, answer, op.rma->bytes);
}

void Answers::TellProgram(const Op& op, PeerState* peer) {
  reports_.Count(bindings_.Of(op.operation).counter, op.outcome.transport, op.operation,
                 op.payload.length);
  if (op.operation == Operation::kRemoteWrite || op.operation == Operation::kRemoteAtomic) {
    AdvanceRegistrationsCounters(op);
  }
  Queue* queue = bindings_.Of(NotifiedAs(op.operation)).queue;
  if (op.options.has_data && queue != nullptr) reports_.AddEntry(*queue, op, peer, false);
}

void Answers::AnnounceRoom(PeerState& peer) {
  PeerState::RequestAccount& account = peer.request_account;
  if (!account.told_crowded || IsCrowded(Operation::kRemoteWrite) ||
      IsCrowded(Operation::kRemoteRead))
    return;
  account.told_crowded = false;
  account.notifications_despite_crowding = 0;
  backlog_.SendReply(peer, RecordKind::kDone, {});
}

bool Answers::IsCrowded(Operation served) const {
  const Queue* queue = bindings_.Of(NotifiedAs(served)).queue;
  return queue != nullptr && queue->full() && !close_state_.closed();
}

void Answers::AdvanceRegistrationsCounters(const Op& op) {
  advanced_.clear();
  for (const std::shared_ptr<RegisteredMemory>& registration : op.payload.registrations()) {
    Counter* counter = registration->counter.get();
    if (counter == nullptr || std::ranges::count(advanced_, counter) != 0) continue;
    advanced_.push_back(counter);
    reports_.Advance(*counter);
  }
}

}  // namespace weft
