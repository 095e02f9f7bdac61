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
  if (close_state_.closed()) return pairing.HangUp();
  const Result<PeerState*> found = peers_.FindOrAdd(settings_.address.gateway, pairing.peer, true);
  if (!found.ok() || !(*found)->lost.ok()) return pairing.HangUp();
  PeerState& peer = **found;
  if (peer.local == nullptr) {
    pairing.HangUp();
    return peers_.MarkLost(peer, PoliciesDiffer());
  }
  if (Unpair(peer)) Pair(peer, std::move(pairing));
}

void Pairings::Pair(PeerState& peer, Pairing pairing) {
  if (const Status watched = paired_.WatchSocket(pairing, peer.handle.index); !watched.ok()) {
    pairing.HangUp();
    return peers_.MarkLost(peer, watched);
  }
  peer.name = pairing.peer_name;
  peer.local->Pair(std::move(pairing));
  paired_.Add(*peer.local);
  // One that was in trouble is back only once it has joined, at which it rings.
  if (peer.presence != PeerState::Presence::kDown || peer.local->HasRoom(0))
    presence_.OnHeard(peer);
}

bool Pairings::Unpair(PeerState& peer) {
  LocalChannel& channel = *peer.local;
  if (!channel.paired()) return true;
  if (channel.IsOpen() || !channel.pairing().Withdraw()) return false;
  paired_.Remove(channel);
  channel.Unpair();
  return true;
}

void Pairings::OnRefusal(const Mailbox::Refusal& refusal) {
  PeerState* peer = peers_.FindOnThisNode(refusal.peer);
  // One that is paired has a ring to drain, and a hang-up will tell of its end.
  if (peer == nullptr || !peer->lost.ok() || peer->local == nullptr || peer->local->paired())
    return;
  if (refusal.status.code() == ErrorCode::kPeerGone) {
    peers_.MarkLost(*peer, PeerGone());
  } else {
    presence_.OnUnreachable(*peer, refusal.status);
  }
}

void Pairings::OnEnded(EndpointId id) {
  if (PeerState* peer = peers_.FindOnThisNode(id)) CheckHealth(*peer);
}

void Pairings::CheckHealth(PeerState& peer) {
  LocalChannel* channel = peer.local;
  if (!peer.lost.ok() || channel == nullptr || !channel->paired()) return;
  paired_.Unpark(*channel);
  switch (channel->CheckHealth(listener_)) {
    case LocalChannel::Health::kAlive:
      if (peer.presence == PeerState::Presence::kDown && channel->HasRoom(0)) {
        presence_.OnHeard(peer);
      }
      return;
    case LocalChannel::Health::kDead:
      return peers_.MarkLost(peer, PeerGone());
    case LocalChannel::Health::kNeverJoined:
      // The gateway says why: it passes on the peer's shortage, or refuses our next request.
      Unpair(peer);
  }
}

void Pairings::Tick() {
  paired_.AnswerDoorbell();
  // A check removes no channel but its own.
  for (size_t i = paired_.polled().size(); i-- > 0;) {
    const LocalChannel& channel = *paired_.polled()[i];
    if (channel.pairing().hung_up() || channel.peer().presence == PeerState::Presence::kDown) {
      CheckHealth(channel.peer());
    }
  }
}

void Pairings::OnShortage(EndpointId id, const Mailbox::Shortage& shortage) {
  if (shortage.ours) {
    reports_.CountError(shortage.status);
    shortage_ = Concat(shortage.peer_name, ": ", shortage.status.message());
    shortage_at_ = Now();
  }
  // A stranger that never gets in would stay in the table for ever, unless all peers are watched.
  const bool wanted =
      (shortage.ours && bindings_.wants_peer_events()) || peers_.FindOnThisNode(id) != nullptr;
  if (close_state_.closed() || !wanted) return;
  const Result<PeerState*> found = peers_.FindOrAdd(settings_.address.gateway, id, true);
  if (!found.ok() || !(*found)->lost.ok() || (*found)->local == nullptr) return;
  PeerState& peer = **found;
  if (!Unpair(peer)) return;
  peer.name = shortage.peer_name;
  // The next attempt works once there is room, so only a run of failures is reported.
  if (peer.local->CountFailedPairing()) presence_.OnNoRoomForChannel(peer, shortage.status);
}

std::string Pairings::DescribeShortage() const {
  if (shortage_.empty() || Now() - shortage_at_ >= settings_.peer_timeout) return {};
  return Concat("; it had no room for a channel to ", shortage_);
}

}  // namespace weft
