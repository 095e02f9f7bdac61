#include "dataplane/library/endpoint/pairings.h"

#include <utility>

#include "dataplane/base/text.h"

namespace weft {

Status PoliciesDiffer() {
  return {ErrorCode::kProtocolError,
          "the fabric's policy on shm changed between its attaching and ours; restart the older "
          "program"};
}

void Pairings::OnPairing(Pairing pairing) {
  if (close_state_.closed()) return;
  const Result<PeerState*> found = peers_.FindOrAdd(settings_.address.gateway, pairing.peer, true);
  if (!found.ok() || !(*found)->lost.ok()) return;
  PeerState& peer = **found;
  if (peer.local == nullptr) return peers_.MarkLost(peer, PoliciesDiffer());
  // The peer may have closed the earlier pairing without joining it.
  if (peer.local->paired()) CheckSocket(peer);
  if (peer.local->paired()) {
    peer.local->KeepSpare(std::move(pairing));
  } else {
    Pair(peer, std::move(pairing));
  }
}

void Pairings::Pair(PeerState& peer, Pairing pairing) {
  const Status watched = paired_.WatchSocket(pairing.socket.get(), peer.handle.index);
  if (!watched.ok()) return peers_.MarkLost(peer, watched);
  peer.name = pairing.peer_name;
  peer.local->Pair(std::move(pairing));
  paired_.Add(*peer.local);
  // One that was in trouble is back only once it has joined, at which it rings the socket.
  if (peer.presence != PeerState::Presence::kDown || peer.local->HasRoom(0))
    presence_.OnHeard(peer);
}

void Pairings::OnRefusal(const Mailbox::Refusal& refusal) {
  PeerState* peer = peers_.FindOnThisNode(refusal.peer);
  // One that is paired has a ring to drain, and its socket will tell of its end.
  if (peer == nullptr || !peer->lost.ok() || peer->local == nullptr || peer->local->paired())
    return;
  if (refusal.status.code() == ErrorCode::kPeerGone) {
    peers_.MarkLost(*peer, PeerGone());
  } else {
    presence_.OnUnreachable(*peer, refusal.status);
  }
}

void Pairings::CheckSocket(PeerState& peer) {
  LocalChannel* channel = peer.local;
  if (!peer.lost.ok() || channel == nullptr || channel->socket() < 0) return;
  paired_.Unpark(*channel);
  switch (channel->CheckSocket(listener_)) {
    case LocalChannel::Health::kAlive:
      if (peer.presence == PeerState::Presence::kDown && channel->HasRoom(0)) {
        presence_.OnHeard(peer);
      }
      return;
    case LocalChannel::Health::kDead:
      return peers_.MarkLost(peer, PeerGone());
    case LocalChannel::Health::kNeverJoined:
      paired_.Remove(*channel);
      const Status cause = channel->Unpair();
      std::optional<Pairing> spare = channel->TakeSpare();
      return spare ? Pair(peer, *std::move(spare)) : OnFailedPairing(peer, cause);
  }
}

void Pairings::OnOwnShortage(EndpointId id, const Mailbox::Shortage& shortage) {
  reports_.CountError(shortage.status);
  shortage_ = Concat(shortage.peer_name, ": ", shortage.status.message());
  shortage_at_ = Now();
  // A stranger that never gets in would stay in the table for ever, unless all peers are watched.
  const bool wanted = bindings_.wants_peer_events() || peers_.FindOnThisNode(id) != nullptr;
  if (close_state_.closed() || !wanted) return;
  const Result<PeerState*> found = peers_.FindOrAdd(settings_.address.gateway, id, true);
  if (!found.ok() || (*found)->local == nullptr || (*found)->local->paired()) return;
  (*found)->name = shortage.peer_name;
  OnFailedPairing(**found, shortage.status);
}

// The next attempt works once there is room, so only a run of failures is reported.
void Pairings::OnFailedPairing(PeerState& peer, const Status& cause) {
  if (peer.lost.ok() && peer.local->CountFailedPairing()) presence_.OnNoRoomForChannel(peer, cause);
}

std::string Pairings::DescribeShortage() const {
  if (shortage_.empty() || Now() - shortage_at_ >= settings_.peer_timeout) return {};
  return Concat("; it had no room for a channel to ", shortage_);
}

}  // namespace weft
