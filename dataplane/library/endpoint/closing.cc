#include "dataplane/library/endpoint/closing.h"

#include <algorithm>
#include <utility>

#include "dataplane/base/text.h"

namespace weft {
namespace {

// Whether it needs nothing more of us, not even its memory.
bool IsSent(const Op& op) { return op.stage == Op::Stage::kEnding && op.payload.loans == 0; }

// An abort is not worth waiting for, since the peer hears of our closing instead.
bool OwesReplies(const PeerState& peer) {
  for (size_t i = 0; peer.lost.ok() && i < peer.replies.size(); ++i) {
    if (peer.replies[i].kind != RecordKind::kAbort) return true;
  }
  return false;
}

// Only this process has replies, and injects that are writes or atomics or wait for a fence.
bool HasUnsent(const Peers& peers, const Operations& operations) {
  bool found =
      std::ranges::any_of(peers.all(), [](const auto& peer) { return OwesReplies(*peer); });
  operations.ForEach([&](const Op& op) {
    found |= op.options.inject && op.stage != Op::Stage::kTriggered && !IsSent(op);
  });
  return found;
}

// Returns a peer whose node does not yet have all that we sent it, or null.
const PeerState* FlushChannels(const Peers& peers) {
  const PeerState* behind = nullptr;
  for (const std::unique_ptr<PeerState>& peer : peers.all()) {
    if (!peer->lost.ok()) continue;
    if (!peer->channel->Flush() || !peer->replies.empty()) behind = peer.get();
  }
  return behind;
}

// Returns a peer whose messages from us may be nowhere but in the outbox, or null.
const PeerState* FindUndelivered(const Peers& peers, const Outbox& outbox) {
  if (outbox.taken()) return nullptr;
  for (const std::unique_ptr<PeerState>& peer : peers.all()) {
    if (peer->lost.ok() && peer->channel->HasUndelivered()) return peer.get();
  }
  return nullptr;
}

Status Linger(EndpointParts& parts, ProgressLoop& loop, Timeout linger) {
  const PeerState* behind = nullptr;
  const auto flushed = [&] { return (behind = FlushChannels(parts.peers)) == nullptr; };
  if (linger > Timeout::zero()) {
    parts.bindings.own_queue().WaitUntil(linger, flushed);
  } else {
    loop.Progress();
    flushed();
  }
  parts.uplink_reader.Drain(parts.arrivals);
  loop.EndCall();
  if (behind == nullptr) return {};
  return {ErrorCode::kTimedOut,
          Concat("messages from ", parts.settings.name, " to ", behind->name,
                 " had not arrived when it closed; its gateway goes on trying to deliver them")};
}

// The outbox would end with this process if no gateway had it.
void AwaitGateway(EndpointParts& parts, Timeout patience) {
  const Outbox& outbox = parts.uplink_writer.outbox();
  const auto safe = [&] {
    const Instant give_up = parts.resources.mailbox->gateway_deadline();
    return (give_up == kNever && !outbox.abandoned()) ||
           FindUndelivered(parts.peers, outbox) == nullptr || RoughlyNow() >= give_up;
  };
  if (!safe()) parts.bindings.own_queue().WaitUntil(patience, safe);
}

}  // namespace

Status CloseEndpoint(EndpointParts& parts, ProgressLoop& loop, Timeout linger, bool report) {
  CloseState& state = parts.close_state;
  const std::string& name = parts.settings.name;
  if (!state.CheckOpen().ok()) return {};
  const Status reason(ErrorCode::kClosed, Concat(name, " is closed"));
  state.BeginClosing(reason);
  parts.permits.Update();
  const bool lingers = linger > Timeout::zero();
  const Timeout patience = lingers ? linger : parts.settings.peer_timeout;
  const Instant deadline = After(Now(), patience);
  const auto all_sent = [&] { return !HasUnsent(parts.peers, parts.operations); };
  const bool sent = all_sent() || parts.bindings.own_queue().WaitUntil(patience, all_sent);
  if (state.closed()) return state.why_closed();

  // An inject that has left is flushed with the rest, though nobody will hear how it ended.
  parts.operations.ForEach([&](Op& op) {
    op.outcome.silent |= !report || (op.options.inject && !op.report && IsSent(op));
  });
  loop.Stop(reason, {ErrorCode::kCancelled, Concat(name, " was shut down")});
  Status flushed = Linger(parts, loop, lingers ? deadline - Now() : Timeout::zero());
  AwaitGateway(parts, deadline - Now());
  // Our last operations may have triggered those of other endpoints.
  loop.DoChores();
  parts.uplink_writer.outbox().Freeze();
  if (lingers && !flushed.ok()) return parts.reports.Refuse(std::move(flushed));
  if (sent) return {};
  return parts.reports.Refuse({ErrorCode::kTimedOut, Concat("injects or replies from ", name,
                                                            " could not leave before it closed")});
}

Status CheckHandedOver(EndpointParts& parts) {
  const PeerState* peer = FindUndelivered(parts.peers, parts.uplink_writer.outbox());
  if (peer == nullptr) return {};
  return parts.reports.Refuse(
      {ErrorCode::kGatewayUnavailable,
       Concat("messages from ", parts.settings.name, " to ", peer->name,
              " may be lost, as it closed while this node had no gateway")});
}

}  // namespace weft
