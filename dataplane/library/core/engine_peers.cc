// The engine's table of peers: how they come, fail and go.
#include <sys/epoll.h>

#include <algorithm>
#include <tuple>

#include "dataplane/base/check.h"
#include "dataplane/base/system_error.h"
#include "dataplane/base/text.h"
#include "dataplane/library/core/engine.h"

namespace weft {
namespace {

constexpr size_t kMaxPeers = 1 << 20;
// Lost peers keep their names for error messages until this many more are lost.
constexpr size_t kLostPeersRemembered = 1024;

Status PoliciesDiffer() {
  return {ErrorCode::kProtocolError,
          "the fabric's policy on shm changed between its attaching and ours; restart the older "
          "program"};
}

}  // namespace

Result<Peer> Engine::AddPeer(const EndpointAddress& address, const std::string& name) {
  const Result<PeerState*> found = FindOrAdd(address);
  if (!found.ok()) return Refuse(found.status());
  PeerState& peer = **found;
  if (!name.empty()) {
    peer.name = name;
    peer.resolved = true;
  }
  Identify(peer);
  return peer.shown;
}

Result<PeerInfo> Engine::Describe(Peer peer) {
  const PeerState* state = Lookup(peer);
  if (state == nullptr) return WhyUnusable(peer);
  return PeerInfo{.name = state->name,
                  .address = state->address.ToPublic(),
                  .transport = state->lost.ok() ? state->channel->transport() : Transport::kNone};
}

Status Engine::CheckAlive(Peer peer) {
  const PeerState* state = Lookup(peer);
  return state != nullptr && state->lost.ok() ? Status() : WhyUnusable(peer);
}

[[gnu::noinline]] PeerState* Engine::LookupInBook(Peer peer) {
  if (book_ == nullptr) return nullptr;
  const uint64_t version = book_version_->load();
  const Result<AddressEntry> entry = book_->Lookup(peer);
  if (!entry.ok()) return nullptr;
  const Result<PeerState*> found = FindOrAdd(EndpointAddress::From(entry->address));
  if (!found.ok()) return nullptr;
  const size_t slot = peer.index - AddressVectorCore::kFirstIndex;
  if (slot >= book_peers_.size()) book_peers_.resize(slot + 1);
  book_peers_[slot] = {version, peer.generation, *found};
  return *found;
}

[[gnu::noinline]] void Engine::ConsultBook(PeerState& peer) {
  peer.book_version = book_version_->load();
  std::tie(peer.shown, peer.user_id) =
      book_->Find(peer.address).value_or(std::pair(peer.handle, kNoUserId));
}

void Engine::WatchBook() {
  const uint64_t version = book_version_->load();
  if (std::exchange(book_version_watched_, version) == version) return;
  for (const Peer peer : book_->Handles()) Lookup(peer);
}

Status Engine::WhyUnusable(Peer peer) {
  if (const PeerState* state = Lookup(peer)) {
    return {state->lost.code(), Concat(state->name, ": ", state->lost.message())};
  }
  if (book_ != nullptr && peer.index >= AddressVectorCore::kFirstIndex) {
    WEFT_ASSIGN_OR_RETURN(const AddressEntry entry, book_->Lookup(peer));
    WEFT_RETURN_IF_ERROR(FindOrAdd(EndpointAddress::From(entry.address)).status());
  }
  if (peer.generation != 0 && peer.index < peers_.size() &&
      peer.generation < peers_[peer.index]->handle.generation) {
    return {ErrorCode::kPeerGone, "the peer closed its endpoint or died long ago"};
  }
  return {ErrorCode::kInvalidArgument,
          Concat("the peer is not one that ", config_.name, " resolved or received from")};
}

Result<PeerState*> Engine::FindOrAdd(const EndpointAddress& address) {
  WEFT_RETURN_IF_ERROR(CheckOpen());
  WEFT_RETURN_IF_ERROR(CheckAddress(address, config_.address.fabric));
  const bool direct = address.gateway == config_.address.gateway &&
                      (config_.direct_local || address.endpoint == config_.address.endpoint);
  return FindOrAdd(address.gateway, address.endpoint, direct);
}

Result<PeerState*> Engine::FindOrAdd(const IpPort& gateway, EndpointId id, bool direct) {
  if (const auto known = peers_by_address_.find({gateway, id}); known != peers_by_address_.end()) {
    return known->second;
  }
  auto peer = std::make_unique<PeerState>();
  peer->address = {.gateway = gateway, .fabric = config_.address.fabric, .endpoint = id};
  peer->name = Concat("endpoint ", id, " at ", gateway.ToString());
  const bool reuse = buried_.size() > kLostPeersRemembered;
  if (!reuse && peers_.size() >= kMaxPeers) {
    return Status(ErrorCode::kResourceExhausted,
                  Concat("an endpoint has ", kMaxPeers, " peers at most"));
  }
  WEFT_RETURN_IF_ERROR(OpenChannel(*peer, direct));

  if (reuse) {
    const PeerState& old = *peers_[buried_.front()];
    buried_.PopFront();
    // The old one may be among these, which are quickly found again.
    book_peers_.clear();
    peers_by_address_.erase({old.address.gateway, old.address.endpoint});
    peer->handle = {old.handle.index, old.handle.generation + 1};
  } else {
    peer->handle = {static_cast<uint32_t>(peers_.size()), 1};
    peers_.emplace_back();
  }
  peer->shown = peer->handle;
  PeerState* added = peer.get();
  peers_[added->handle.index] = std::move(peer);
  peers_by_address_.emplace(std::pair(gateway, id), added);
  return added;
}

Status Engine::OpenChannel(PeerState& peer, bool direct) {
  const EndpointId id = peer.address.endpoint;
  ChannelEvents& events = *this;
  if (!direct) {
    LibraryRoute* route = uplink_.RouteTo(peer.address.gateway);
    if (route == nullptr) return TooManyRoutes();
    peer.channel = std::make_unique<RemoteChannel>(events, peer, uplink_, *route, id);
    return {};
  }

  auto channel = std::make_unique<LocalChannel>(events, peer,
                                                [this, id] { config_.ask_for_introduction(id); });
  if (id == config_.address.endpoint) {
    WEFT_ASSIGN_OR_RETURN(Mapping memory, Mapping::MapSparse(-1, PairLayout::kFileBytes));
    channel->Pair({.memory = std::move(memory)});
    paired_.Add(*channel);
    peer.name = config_.name;
  }
  peer.local = channel.get();
  peer.channel = std::move(channel);
  return {};
}

RemoteChannel* Engine::OnNewRemotePeer(const IpPort& gateway, EndpointId id) {
  if (!closed_.ok()) return nullptr;
  const Result<PeerState*> peer = FindOrAdd(gateway, id, false);
  if (!peer.ok()) return nullptr;
  if ((*peer)->local == nullptr) return static_cast<RemoteChannel*>((*peer)->channel.get());
  OnPeerLost(**peer, PoliciesDiffer());
  return nullptr;
}

void Engine::OnPairing(Pairing pairing) {
  if (!closed_.ok()) return;
  const Result<PeerState*> found = FindOrAdd(config_.address.gateway, pairing.peer, true);
  if (!found.ok() || !(*found)->lost.ok()) return;
  PeerState& peer = **found;
  if (peer.local == nullptr) {
    OnPeerLost(peer, PoliciesDiffer());
    return;
  }
  if (peer.local->paired()) CheckSocket(peer);
  if (peer.local->paired()) {
    peer.local->KeepSpare(std::move(pairing));
  } else {
    Pair(peer, std::move(pairing));
  }
}

void Engine::Pair(PeerState& peer, Pairing pairing) {
  epoll_event event{.events = EPOLLIN, .data = {.u32 = peer.handle.index}};
  if (epoll_ctl(config_.epoll, EPOLL_CTL_ADD, pairing.socket.get(), &event) != 0) {
    OnPeerLost(peer, SystemError("watching its socket"));
    return;
  }
  peer.name = pairing.peer_name;
  peer.local->Pair(std::move(pairing));
  paired_.Add(*peer.local);
  // One that was in trouble is back only once it has joined, at which it rings the socket.
  if (peer.presence != PeerState::Presence::kDown || peer.local->HasRoom(0)) OnPeerHeard(peer);
}

void Engine::CheckSocket(PeerState& peer) {
  if (!peer.lost.ok() || peer.local == nullptr || peer.local->socket() < 0) return;
  paired_.Unpark(*peer.local);
  const LocalChannel::Health health = peer.local->CheckSocket();
  if (health == LocalChannel::Health::kDead) OnPeerLost(peer, PeerGone());
  if (health == LocalChannel::Health::kAlive && peer.presence == PeerState::Presence::kDown &&
      peer.local->HasRoom(0)) {
    OnPeerHeard(peer);
  }
  if (health != LocalChannel::Health::kNeverJoined) return;
  StopPolling(*peer.local);
  const Status cause = peer.local->Unpair();
  if (std::optional<Pairing> spare = peer.local->TakeSpare()) {
    Pair(peer, *std::move(spare));
  } else {
    OnFailedPairing(peer, cause);
  }
}

void Engine::OnOwnShortage(EndpointId id, const Mailbox::Shortage& shortage) {
  CountError(shortage.status);
  shortage_ = Concat(shortage.peer_name, ": ", shortage.status.message());
  shortage_at_ = Now();
  // A stranger that never gets in would stay in the table for ever, unless all peers are watched.
  const bool watched = events_ != nullptr && events_->wants_peer_events();
  if (!closed_.ok() || !(watched || peers_by_address_.contains({config_.address.gateway, id}))) {
    return;
  }
  const Result<PeerState*> found = FindOrAdd(config_.address.gateway, id, true);
  if (!found.ok() || (*found)->local == nullptr || (*found)->local->paired()) return;
  (*found)->name = shortage.peer_name;
  OnFailedPairing(**found, shortage.status);
}

// Both ends are alive, and the next attempt works once there is room.
void Engine::OnFailedPairing(PeerState& peer, const Status& cause) {
  if (!peer.lost.ok() || !peer.local->CountFailedPairing()) return;
  // Injects that were accepted wait on, since the program no longer has their bytes to send again.
  ops_.ForEach([&](Op& op) {
    if (op.peer == peer.handle && !op.inject) Fail(op, cause, true);
  });
  SetPresence(peer, cause);
}

void Engine::StopPolling(LocalChannel& channel) {
  // Closing is not enough while a child between fork and exec shares the socket.
  epoll_ctl(config_.epoll, EPOLL_CTL_DEL, channel.socket(), nullptr);
  paired_.Remove(channel);
}

void Engine::FailOps(PeerState& peer, const Status& cause) {
  if (peer.unfinished_sends + peer.unfinished_receives == 0) return;
  ops_.ForEach([&](Op& op) {
    if (op.peer == peer.handle) Fail(op, cause, peer.lost.ok());
  });
}

void Engine::OnPeerUnreachable(PeerState& peer, const Status& cause) {
  if (!peer.lost.ok()) return;
  if (peer.presence != PeerState::Presence::kDown) {
    peer.awaited = false;
    ReportUnread(peer, cause);
  }
  FailOps(peer, cause);
  SetPresence(peer, cause);
}

void Engine::OnPeerHeard(PeerState& peer) { SetPresence(peer, {}); }

void Engine::SetPresence(PeerState& peer, const Status& trouble) {
  const auto presence = trouble.ok() ? PeerState::Presence::kUp : PeerState::Presence::kDown;
  if (!trouble.ok()) peer.trouble = trouble;
  const bool changed = std::exchange(peer.presence, presence) != presence;
  const Status named(trouble.code(), Concat(peer.name, ": ", trouble.message()));
  if (changed && events_ != nullptr && events_->wants_peer_events()) {
    Emit({.kind = trouble.ok() ? Event::Kind::kPeerUp : Event::Kind::kPeerDown, .status = named},
         &peer);
  }
  if (!trouble.ok() && peer.handle == connection_.peer) OnConnectionTrouble(peer, named);
}

void Engine::OnPeerLost(PeerState& peer, const Status& cause) {
  if (!peer.lost.ok()) return;
  peer.lost = cause;
  newly_lost_.push_back(&peer);
  has_chores_ = true;
}

void Engine::OnBrokenProtocol(PeerState& peer, std::string_view how) {
  OnPeerLost(peer, {ErrorCode::kProtocolError, Concat("it broke the protocol: ", how)});
}

// Sends that have completed cannot fail any more, so their loss shows in counters and events.
void Engine::ReportUnread(PeerState& peer, const Status& cause) {
  if (!peer.channel->HasUnread()) return;
  CountError(cause);
  Emit({.kind = Event::Kind::kInjectFailed,
        .status = {cause.code(),
                   Concat("messages to ", peer.name, " may be unread: ", cause.message())}},
       &peer);
}

void Engine::BuryLostPeers() {
  for (PeerState* peer : std::exchange(newly_lost_, {})) {
    ReportUnread(*peer, peer->lost);
    // Its last acknowledgement may have come in the same pass as the news of its end.
    EndTransmitted(*peer);
    FailOps(*peer, peer->lost);
    SetPresence(*peer, peer->lost);
    backlog_.Exclude(*peer);
    if (peer->local != nullptr) StopPolling(*peer->local);
    peer->local = nullptr;
    peer->channel = nullptr;
    peer->replies = {};
    peer->ranges = {};
    buried_.Append() = peer->handle.index;
  }
}

}  // namespace weft
