// How the engine closes. Completed sends lie in the outbox or in a local peer's ring by then, so it
// need not wait for their receivers.
#include <algorithm>

#include "dataplane/base/text.h"
#include "dataplane/library/core/engine.h"

namespace weft {
namespace {

// Whether it needs nothing more of us, not even its memory.
bool HasLeft(const Op& op) { return op.stage == Op::Stage::kEnding && op.loans == 0; }

}  // namespace

// What only this process has: replies, and injects that are writes or atomics or wait for a fence.
bool Engine::HasUnsent() const {
  bool found = std::ranges::any_of(
      peers_, [](const auto& peer) { return peer->lost.ok() && !peer->replies.empty(); });
  ops_.ForEach([&](const Op& op) {
    found |= op.inject && op.stage != Op::Stage::kTriggered && !HasLeft(op);
  });
  return found;
}

Status Engine::Shutdown(Timeout linger, bool report) {
  if (!closed_.ok() || !closing_.ok()) return {};
  closing_ = {ErrorCode::kClosed, Concat(config_.name, " is closed")};
  UpdatePermits();
  const bool lingers = linger > Timeout::zero();
  const Timeout patience = lingers ? linger : config_.peer_timeout;
  const Instant deadline = After(Now(), patience);
  const bool sent = !HasUnsent() || own_queue_.WaitUntil(patience, [this] { return !HasUnsent(); });
  if (!closed_.ok()) return closed_;

  // An inject that has left is flushed with the rest, though nobody will hear how it ended.
  ops_.ForEach([&](Op& op) { op.silent |= !report || (op.inject && !op.report && HasLeft(op)); });
  closed_ = closing_;
  Stop({ErrorCode::kCancelled, Concat(config_.name, " was shut down")});
  Status flushed = FlushChannels(lingers ? deadline - Now() : Timeout::zero());
  AwaitGateway(deadline - Now());
  // Our last operations may have triggered those of other endpoints.
  DoChores();
  uplink_.outbox().Freeze();
  if (lingers && !flushed.ok()) return Refuse(std::move(flushed));
  if (sent) return {};
  return Refuse({ErrorCode::kTimedOut, Concat("injects or replies from ", config_.name,
                                              " could not leave before it closed")});
}

Status Engine::FlushChannels(Timeout linger) {
  const PeerState* behind = nullptr;
  const auto flushed = [&] {
    behind = nullptr;
    for (const std::unique_ptr<PeerState>& peer : peers_) {
      if (!peer->lost.ok()) continue;
      if (!peer->channel->Flush() || !peer->replies.empty()) behind = peer.get();
    }
    return behind == nullptr;
  };
  if (linger > Timeout::zero()) {
    own_queue_.WaitUntil(linger, flushed);
  } else {
    Progress();
    flushed();
  }
  uplink_.Poll();
  if (behind == nullptr) return {};
  return {ErrorCode::kTimedOut,
          Concat("messages from ", config_.name, " to ", behind->name,
                 " had not arrived when it closed; its gateway goes on trying to deliver them")};
}

// A peer whose messages from us may be nowhere but in the outbox.
const PeerState* Engine::FindUndelivered() {
  if (uplink_.outbox().taken()) return nullptr;
  for (const std::unique_ptr<PeerState>& peer : peers_) {
    if (!peer->lost.ok() || peer->local != nullptr) continue;
    if (static_cast<const RemoteChannel&>(*peer->channel).HasUndelivered()) return peer.get();
  }
  return nullptr;
}

// The outbox would end with this process if no gateway had it.
void Engine::AwaitGateway(Timeout patience) {
  const auto safe = [this] {
    const Instant give_up = config_.mailbox->gateway_deadline();
    return (give_up == kNever && !uplink_.outbox().abandoned()) || FindUndelivered() == nullptr ||
           RoughlyNow() >= give_up;
  };
  if (!safe()) own_queue_.WaitUntil(patience, safe);
}

Status Engine::CheckHandedOver() {
  const PeerState* peer = FindUndelivered();
  if (peer == nullptr) return {};
  return Refuse({ErrorCode::kGatewayUnavailable,
                 Concat("messages from ", config_.name, " to ", peer->name,
                        " may be lost, as it closed while this node had no gateway")});
}

}  // namespace weft
