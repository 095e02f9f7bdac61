// When the engine's operations start: triggers, fences, and cancelling before that.
#include "dataplane/base/text.h"
#include "dataplane/library/core/engine.h"

namespace weft {
namespace {

bool HasBegun(const Op& op) { return op.stage >= Op::Stage::kAnnounced || op.notice; }

// Whether it takes effect outside the order of its channel's records.
bool TravelsAside(const Op& op) {
  return op.operation != Operation::kSend &&
         (op.way != Op::Way::kPeer || op.length > kMaxOrderedBytes);
}

}  // namespace

void Engine::Submit(Op& op, Counter* trigger, uint64_t threshold) {
  if (trigger == nullptr) {
    if (samples_wanted_ != 0) StartSample(op);
    Admit(op);
  } else {
    op.stage = Op::Stage::kTriggered;
    op.trigger = trigger->shared_from_this();
    op.threshold = threshold;
    trigger->AddTrigger(*this, op);
    trigger->Fire();
  }
  // The gateway should not have to wait for the program's next poll.
  if (uplink_.HasWork()) uplink_.Submit();
  PublishLevels();
}

void Engine::OnTriggered(Op& op) {
  op.stage = Op::Stage::kNew;
  op.trigger = nullptr;
  op.serial = ++last_serial_;
  Admit(op);
  // The thread that fired it may be polling another endpoint.
  if (uplink_.HasWork()) uplink_.Submit();
  Disarm();
}

void Engine::Admit(Op& op) {
  if (op.operation == Operation::kReceive) {
    Post(op);
    return;
  }
  if (const PeerState* peer = Find(op.peer); peer != nullptr && !peer->lost.ok()) {
    Fail(op, peer->lost, false);
    return;
  }
  if (op.node != nullptr) op.node->on_regions.PushBack(op);
  Lane& lane = *LaneOf(op);
  if (lane.held.empty() && !MustWait(op, lane)) {
    Start(op, lane);
    return;
  }
  op.stage = Op::Stage::kHeld;
  lane.held.PushBack(op);
  holding_.Include(lane);
  if (op.fence && op.node != nullptr) ++op.node->held_fences;
  ++hazards_;
}

Lane* Engine::LaneOf(const Op& op) const {
  if (op.peer == kAnyPeer) return op.node;
  PeerState* peer = Find(op.peer);
  return peer != nullptr ? &peer->lane : nullptr;
}

bool Engine::MustWait(const Op& op, const Lane& lane) const {
  if (op.fence) {
    if (lane.running != 0) return true;
  } else if (!config_.ordered) {
    if (op.node == nullptr || op.node->held_fences == 0) return false;
  } else if ((TravelsAside(op) ? lane.running_rma : lane.running_aside) != 0) {
    return true;
  }
  const Lane* node = op.node;
  if (node == nullptr) {
    const auto found = nodes_.find(Find(op.peer)->address.gateway);
    if (found == nodes_.end()) return false;
    node = &found->second;
  }
  return !node->on_regions.empty() && node->on_regions.first()->serial < op.serial;
}

void Engine::Start(Op& op, Lane& lane) {
  op.running = true;
  ++lane.running;
  if (op.operation == Operation::kSend) {
    StartSend(*Find(op.peer), op);
    return;
  }
  op.aside = TravelsAside(op);
  lane.running_aside += op.aside ? 1 : 0;
  ++lane.running_rma;
  ++hazards_;
  StartRma(op);
}

void Engine::Unhold(Op& op, Lane& lane) {
  lane.held.Remove(op);
  if (lane.held.empty()) holding_.Remove(lane);
  if (op.fence && op.node != nullptr) --op.node->held_fences;
  op.stage = Op::Stage::kNew;
  --hazards_;
}

void Engine::LeaveNode(Op& op) {
  if (op.node == nullptr) return;
  op.node->on_regions.Exclude(op);
  --op.node->unfinished;
  op.node = nullptr;
  if (!holding_.empty()) has_chores_ = true;
}

void Engine::LeaveLane(Op& op) {
  const bool rma = op.running && op.operation != Operation::kSend;
  if (Lane* lane = op.running ? LaneOf(op) : nullptr) {
    --lane->running;
    lane->running_rma -= rma ? 1 : 0;
    lane->running_aside -= op.aside ? 1 : 0;
  }
  hazards_ -= rma ? 1 : 0;
  LeaveNode(op);
  if (!holding_.empty()) has_chores_ = true;
}

void Engine::StartHeld() {
  if (holding_.empty()) return;
  // Starting an operation unholds no other, so `next` stays in the list.
  for (Lane *lane = holding_.first(), *next = nullptr; lane != nullptr; lane = next) {
    next = decltype(holding_)::Next(*lane);
    for (Op* op = lane->held.first(); op != nullptr && !MustWait(*op, *lane);
         op = lane->held.first()) {
      Unhold(*op, *lane);
      Start(*op, *lane);
    }
  }
  if (uplink_.HasWork()) uplink_.Submit();
}

Status Engine::Cancel(uint64_t context) {
  Op* oldest = nullptr;
  bool begun = false;
  ops_.ForEach([&](Op& op) {
    if (op.context != context || op.served() || op.silent || (op.inject && !op.report)) return;
    begun |= HasBegun(op);
    if (!HasBegun(op) && (oldest == nullptr || op.serial < oldest->serial)) oldest = &op;
  });
  if (oldest == nullptr) {
    return {begun ? ErrorCode::kBusy : ErrorCode::kNotFound,
            begun ? Concat("the operation with context ", context, " has begun, and will complete")
                  : Concat("no unfinished operation has the context ", context)};
  }
  Fail(*oldest, {ErrorCode::kCancelled, "the program cancelled it"}, false);
  PublishLevels();
  return {};
}

}  // namespace weft
