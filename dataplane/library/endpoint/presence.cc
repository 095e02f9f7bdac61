#include "dataplane/library/endpoint/presence.h"

#include <utility>

#include "dataplane/base/text.h"

namespace weft {

void Presence::OnUnreachable(PeerState& peer, const Status& cause) {
  if (!peer.lost.ok()) return;
  if (peer.presence != PeerState::Presence::kDown) {
    peer.awaited = false;
    ReportUnread(peer, cause);
  }
  FailOperations(peer, cause);
  Set(peer, cause);
}

void Presence::OnNoRoomForChannel(PeerState& peer, const Status& cause) {
  // Injects that were accepted wait on, since the program no longer has their bytes to send again.
  operations_.ForEach([&](Op& op) {
    if (op.peer == peer.handle && !op.options.inject)
      endings_.Fail(op, cause, Endings::Tell::kPeer);
  });
  Set(peer, cause);
}

void Presence::BuryLostPeers() {
  for (PeerState* peer : peers_.TakeNewlyLost()) {
    ReportUnread(*peer, peer->lost);
    // Its last acknowledgement may have come in the same pass as the news of its end.
    endings_.EndTransmitted(*peer);
    FailOperations(*peer, peer->lost);
    receives_.DropParts(*peer);
    Set(*peer, peer->lost);
    backlog_.Remove(*peer);
    if (peer->local != nullptr) paired_.Remove(*peer->local);
    peers_.Bury(*peer);
  }
}

void Presence::Set(PeerState& peer, const Status& trouble) {
  const auto presence = trouble.ok() ? PeerState::Presence::kUp : PeerState::Presence::kDown;
  if (!trouble.ok()) peer.trouble = trouble;
  const bool changed = std::exchange(peer.presence, presence) != presence;
  const Status named(trouble.code(), Concat(peer.name, ": ", trouble.message()));
  if (changed && bindings_.wants_peer_events()) {
    const Event::Kind kind = trouble.ok() ? Event::Kind::kPeerUp : Event::Kind::kPeerDown;
    reports_.Emit({.kind = kind, .status = named}, &peer);
  }
  if (!trouble.ok() && connector_.Involves(peer)) connector_.OnTrouble(peer, named);
}

void Presence::FailOperations(PeerState& peer, const Status& cause) {
  if (peer.unfinished_sends + peer.unfinished_receives == 0) return;
  // A peer that comes back must learn of it. Nothing is sent to one that is lost.
  operations_.ForEach([&](Op& op) {
    if (op.peer == peer.handle) endings_.Fail(op, cause, Endings::Tell::kPeer);
  });
}

// Sends that have completed cannot fail any more, so their loss shows in counters and events.
void Presence::ReportUnread(PeerState& peer, const Status& cause) {
  if (!peer.channel->HasUnread()) return;
  reports_.CountError(cause);
  const Status unread(cause.code(),
                      Concat("messages to ", peer.name, " may be unread: ", cause.message()));
  reports_.Emit({.kind = Event::Kind::kInjectFailed, .status = unread}, &peer);
}

}  // namespace weft
