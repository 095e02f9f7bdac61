// The engine's table of peers: how they come, fail and go.
#include <sys/epoll.h>

#include <algorithm>

#include "dataplane/base/check.h"
#include "dataplane/base/system_error.h"
#include "dataplane/base/text.h"
#include "dataplane/endpoint/engine.h"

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
  if (!closed_.ok()) return Refuse(closed_);
  if (address.magic != EndpointAddress::kMagic || address.endpoint == 0) {
    return Refuse({ErrorCode::kInvalidArgument, "these bytes are not a Weft address"});
  }
  if (address.version != EndpointAddress::kVersion) {
    return Refuse({ErrorCode::kProtocolError,
                   Concat("the address has version ", address.version, ", and this library reads ",
                          EndpointAddress::kVersion)});
  }
  if (address.fabric != config_.address.fabric) {
    return Refuse({ErrorCode::kPermissionDenied,
                   Concat("the address belongs to another fabric than ", config_.name)});
  }
  const bool direct = address.gateway == config_.address.gateway &&
                      (config_.direct_local || address.endpoint == config_.address.endpoint);
  const Result<PeerState*> peer = FindOrAdd(address.gateway, address.endpoint, direct);
  if (!peer.ok()) return Refuse(peer.status());
  if (!name.empty()) {
    (*peer)->name = name;
    (*peer)->resolved = true;
  }
  return (*peer)->handle;
}

Result<PeerInfo> Engine::Describe(Peer peer) const {
  const PeerState* state = Find(peer);
  if (state == nullptr) return WhyUnusable(peer);
  return PeerInfo{.name = state->name,
                  .address = state->address.ToPublic(),
                  .transport = state->lost.ok() ? state->channel->transport() : Transport::kNone};
}

Status Engine::CheckAlive(Peer peer) const {
  const PeerState* state = Find(peer);
  return state != nullptr && state->lost.ok() ? Status() : WhyUnusable(peer);
}

Status Engine::WhyUnusable(Peer peer) const {
  if (const PeerState* state = Find(peer)) {
    return {state->lost.code(), Concat(state->name, ": ", state->lost.message())};
  }
  if (peer.generation != 0 && peer.index < peers_.size() &&
      peer.generation < peers_[peer.index]->handle.generation) {
    return {ErrorCode::kPeerGone, "the peer closed its endpoint or died long ago"};
  }
  return {ErrorCode::kInvalidArgument,
          Concat("the peer is not one that ", config_.name, " resolved or received from")};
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
    peers_by_address_.erase({old.address.gateway, old.address.endpoint});
    peer->handle = {old.handle.index, old.handle.generation + 1};
  } else {
    peer->handle = {static_cast<uint32_t>(peers_.size()), 1};
    peers_.emplace_back();
  }
  PeerState* added = peer.get();
  peers_[added->handle.index] = std::move(peer);
  peers_by_address_.emplace(std::pair(gateway, id), added);
  return added;
}

Status Engine::OpenChannel(PeerState& peer, bool direct) {
  const EndpointId id = peer.address.endpoint;
  ChannelEvents& events = *this;
  if (!direct) {
    Route* route = uplink_.RouteTo(peer.address.gateway);
    if (route == nullptr) return TooManyRoutes();
    peer.channel = std::make_unique<RemoteChannel>(events, peer, uplink_, *route, id);
    return {};
  }

  auto channel = std::make_unique<LocalChannel>(events, peer,
                                                [this, id] { config_.ask_for_introduction(id); });
  if (id == config_.address.endpoint) {
    WEFT_ASSIGN_OR_RETURN(const UniqueFd fd,
                          CreateSealedMemory("weft-self", PairLayout::kFileBytes));
    WEFT_ASSIGN_OR_RETURN(Mapping memory, Mapping::Map(fd.get(), PairLayout::kFileBytes));
    memory.HideFromChildren();
    channel->Pair({.memory = std::move(memory)});
    paired_.push_back(channel.get());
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
  // When both ends ask at once, both get two pairings in one order, and keep the first.
  if (peer.local->paired()) CheckSocket(peer);
  if (peer.local->paired()) return;

  epoll_event event{.events = EPOLLIN, .data = {.u32 = peer.handle.index}};
  if (epoll_ctl(config_.epoll, EPOLL_CTL_ADD, pairing.socket.get(), &event) != 0) {
    OnPeerLost(peer, SystemError("watching its socket"));
    return;
  }
  peer.name = pairing.peer_name;
  peer.local->Pair(std::move(pairing));
  paired_.push_back(peer.local);
}

void Engine::CheckSocket(PeerState& peer) {
  if (!peer.lost.ok() || peer.local == nullptr || peer.local->socket() < 0) return;
  const LocalChannel::Health health = peer.local->CheckSocket();
  if (health == LocalChannel::Health::kDead) OnPeerLost(peer, PeerGone());
  if (health == LocalChannel::Health::kNeverJoined) {
    StopPolling(*peer.local);
    peer.local->Unpair();
  }
}

void Engine::StopPolling(const LocalChannel& channel) {
  // Closing is not enough while a child between fork and exec shares the socket.
  epoll_ctl(config_.epoll, EPOLL_CTL_DEL, channel.socket(), nullptr);
  std::erase(paired_, &channel);
}

void Engine::FailOps(PeerState& peer, const Status& cause) {
  if (peer.unfinished_sends + peer.unfinished_receives == 0) return;
  ops_.ForEach([&](Op& op) {
    if (op.peer == peer.handle) Fail(op, cause, peer.lost.ok());
  });
}

void Engine::OnPeerUnreachable(PeerState& peer, const Status& cause) {
  if (peer.lost.ok()) FailOps(peer, cause);
}

void Engine::OnPeerLost(PeerState& peer, const Status& cause) {
  if (!peer.lost.ok()) return;
  peer.lost = cause;
  newly_lost_.push_back(&peer);
}

void Engine::OnBrokenProtocol(PeerState& peer, std::string_view how) {
  OnPeerLost(peer, {ErrorCode::kProtocolError, Concat("it broke the protocol: ", how)});
}

void Engine::BuryLostPeers() {
  for (PeerState* peer : std::exchange(newly_lost_, {})) {
    // Sends that have completed cannot fail any more, so their loss shows in the counters.
    if (peer->channel->HasUnread()) CountError(peer->lost);
    FailOps(*peer, peer->lost);
    backlog_.Exclude(*peer);
    if (peer->local != nullptr) StopPolling(*peer->local);
    peer->local = nullptr;
    peer->channel = nullptr;
    peer->replies = {};
    buried_.Append() = peer->handle.index;
  }
}

}  // namespace weft
