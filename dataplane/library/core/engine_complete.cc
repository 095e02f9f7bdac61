// The one way in which the engine's operations end, and are reported.
#include "dataplane/base/text.h"
#include "dataplane/library/core/engine.h"

namespace weft {
namespace {

uint32_t& UnfinishedAt(PeerState& peer, const Op& op) {
  return op.outbound() ? peer.unfinished_sends : peer.unfinished_receives;
}

std::string_view Preposition(Operation operation) {
  if (operation == Operation::kSend || operation == Operation::kWrite) return " to ";
  if (operation == Operation::kReceive || operation == Operation::kRead) return " from ";
  return operation >= Operation::kRemoteRead ? " by " : " on ";
}

// Whether its target may yet carry it out, though we have given up.
bool MayTakeEffect(const Op& op, const Status& cause) {
  const bool cut_off =
      cause.code() == ErrorCode::kPeerUnreachable || cause.code() == ErrorCode::kGatewayUnavailable;
  return cut_off && op.outbound() && op.operation != Operation::kRead &&
         op.stage >= Op::Stage::kAnnounced;
}

}  // namespace

void Engine::SetPeer(Op& op, Peer peer) {
  if (PeerState* before = Find(op.peer)) --UnfinishedAt(*before, op);
  op.peer = peer;
  if (PeerState* after = Find(peer)) ++UnfinishedAt(*after, op);
}

[[gnu::noinline]] void Engine::Advance(Counter& counter) {
  counter.Set(counter.value() + 1);
  FireSoon(counter);
}

void Engine::FireSoon(Counter& counter) {
  if (!counter.has_due_triggers()) return;
  if (!due_counters_.empty() && due_counters_.back().get() == &counter) return;
  due_counters_.push_back(counter.shared_from_this());
  has_chores_ = true;
}

void Engine::CountError(const Status& status) {
  counters_.errors[static_cast<size_t>(status.code()) % EndpointCounters::kErrorSlots].Add();
}

void Engine::Succeed(Op& op) {
  op.stage = Op::Stage::kEnding;
  OnUnpinned(op);
}

Status Engine::Failure(const Op& op, const PeerState* peer, const Status& cause) const {
  std::string_view subject = op.served() ? config_.name : std::string_view("any peer");
  if (peer != nullptr) subject = peer->name;
  const bool on_region = op.target != nullptr && !op.notice;
  return {cause.code(), Concat(OperationName(op.operation), Preposition(op.operation),
                               on_region ? op.target->name : subject,
                               on_region && peer != nullptr ? ", for " + peer->name + "," : "",
                               " failed: ", cause.message(),
                               MayTakeEffect(op, cause) ? "; its outcome is unknown" : "")};
}

void Engine::Unlist(Op& op, PeerState* peer) {
  switch (op.stage) {
    case Op::Stage::kTriggered:
      return op.trigger->RemoveTrigger(op);
    case Op::Stage::kHeld:
      return Unhold(op, *LaneOf(op));
    case Op::Stage::kPosted:
      return matchers_[op.tagged].RemoveReceive(op);
    case Op::Stage::kWaiting:
      return peer->waiting.Remove(op);
    case Op::Stage::kRequesting:
      return peer->requests.Remove(op);
    case Op::Stage::kStreaming:
      return peer->streaming.Remove(op);
    case Op::Stage::kTransmitting:
      return peer->transmitting.Remove(op);
    default:
      return;
  }
}

void Engine::Fail(Op& op, const Status& cause, bool tell_peer) {
  if (!op.status.ok()) return;
  PeerState* peer = Find(op.peer);
  op.status = Failure(op, peer, cause);
  Unlist(op, peer);
  op.stage = Op::Stage::kEnding;
  op.awaits_done = op.owes_receipt = false;
  if (op.way == Op::Way::kGateway) {
    op.parts = 0;
    if (op.is_atomic()) uplink_.atomics().Forget(op);
  } else if (tell_peer && op.peer_op != 0 && !op.served()) {
    SendReply(*peer, RecordKind::kAbort, {op.peer_op, op.id});
  }

  // The extra pin keeps the operation whole while its tasks end one by one.
  ++op.pins;
  if (op.pins > 1) uplink_.copier().Cancel(op);
  if (std::exchange(op.loans, 0) != 0) peer->channel->Recall(op);
  --op.pins;
  OnUnpinned(op);
}

// NOLINTNEXTLINE(misc-no-recursion): a message ends its multi-receive, which has no parent.
void Engine::OnUnpinned(Op& op) {
  const bool free = op.loans == 0 && op.pins == 0 && op.parts == 0 && !op.awaits_done;
  if (op.stage == Op::Stage::kEnding && free) Complete(op);
}

// NOLINTNEXTLINE(misc-no-recursion)
void Engine::Complete(Op& op) {
  PeerState* peer = Find(op.peer);
  Op* parent = op.parent;
  // A buffer that filled up is released with its last message, and needs no entry of its own.
  const bool last = parent != nullptr && --parent->parts == 0 &&
                    parent->stage == Op::Stage::kEnding && parent->status.ok();
  if (last) parent->silent = true;
  if (op.owes_receipt && peer != nullptr) SendReply(*peer, RecordKind::kDone, {op.peer_op});
  if (op.served()) {
    FinishServing(op, peer);
  } else if (!op.silent) {
    ReportEnd(op, peer, last || op.multi);
  }

  if (op.outbound()) {
    --unfinished_sends_;
    LeaveLane(op);
    if (peer != nullptr) stalls_.OnFinished(*peer);
  } else if (op.operation == Operation::kReceive && parent == nullptr) {
    --unfinished_receives_;
  }
  if (peer != nullptr) --UnfinishedAt(*peer, op);
  // A sleeper must hear of what a timer has ended, and a closed engine of its last operation.
  if (armed_ || !closed_.ok()) has_chores_ = true;
  op.Clear();
  ops_.Release(op);
  if (parent != nullptr) OnUnpinned(*parent);
}

void Engine::ReportEnd(Op& op, PeerState* peer, bool released) {
  const Binding& binding = BindingOf(op.operation);
  if (op.operation != Operation::kReceive) op.length = op.message_size;
  if (!op.status.ok()) {
    op.length = 0;
  } else if (op.length < op.message_size) {
    op.status = {ErrorCode::kTruncated,
                 Concat("a message of ", op.message_size, " bytes from ",
                        peer != nullptr ? peer->name : "a peer", " met a buffer of ", op.length)};
  }
  if (binding.queue != nullptr && (op.report || released || !op.status.ok())) {
    AddEntry(*binding.queue, op, peer, released);
  }
  if (op.status.ok()) {
    if (op.transport == Transport::kNone && &op == injecting_) [[unlikely]] {
      // Only a channel through the gateway takes an inject before it knows its transport.
      static_cast<RemoteChannel&>(*peer->channel).CountLater(op.length);
      if (binding.counter != nullptr) Advance(*binding.counter);
    } else {
      Count(binding.counter, op.transport, op.operation, op.length);
    }
    if (op.sampled_at != Instant()) EndSample(op);
    return;
  }

  CountError(op.status);
  if (op.inject) Emit({.kind = Event::Kind::kInjectFailed, .status = op.status}, peer);
  if (binding.counter == nullptr) return;
  binding.counter->SetErrors(binding.counter->errors() + 1, op.status);
  FireSoon(*binding.counter);
}

void Engine::AddEntry(Queue& queue, const Op& op, PeerState* peer, bool released) {
  Completion& entry = NewEntry(queue, op.operation, op.context, peer);
  if (peer == nullptr) entry.peer = op.peer;
  entry.status = op.status;
  entry.size = op.length;
  entry.message_size = op.message_size;
  entry.tag = op.tag;
  entry.tagged = op.tagged;
  entry.released = released;
  if (op.outbound()) return;
  entry.buffer = op.buffer;
  entry.has_data = op.has_data;
  entry.data = op.has_data ? op.data : 0;
}

void Engine::Emit(Event event, PeerState* peer) {
  if (events_ == nullptr || !closing_.ok()) return;
  event.endpoint = config_.id;
  if (peer != nullptr) {
    Identify(*peer);
    event.peer = peer->shown;
    event.user_id = peer->user_id;
    event.address = peer->address.ToPublic();
  }
  events_->Push(std::move(event));
  has_chores_ = true;
}

}  // namespace weft
