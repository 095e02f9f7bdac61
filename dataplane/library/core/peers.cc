#include "dataplane/library/core/peers.h"

#include <tuple>

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"

namespace weft {
namespace {

constexpr size_t kMaxPeers = 1 << 20;
// Lost peers keep their names for error messages until this many more are lost.
constexpr size_t kLostPeersRemembered = 1024;

// A new peer has this version too, so with no address vector all are identified from the start.
constinit const std::atomic<uint64_t> kNoVectorVersion{0};

}  // namespace

Peers::Peers(const EndpointSettings& settings, const CloseState& close_state, Chores& chores,
             Connect connect)
    : vector_version_(&kNoVectorVersion),
      settings_(settings),
      close_state_(close_state),
      chores_(chores),
      connect_(std::move(connect)) {}

PeerState* Peers::FindOnThisNode(EndpointId id) const {
  const auto known = by_address_.find({settings_.address.gateway, id});
  return known != by_address_.end() ? known->second : nullptr;
}

Result<PeerState*> Peers::FindOrAdd(const EndpointAddress& address) {
  WEFT_RETURN_IF_ERROR(close_state_.CheckOpen());
  const EndpointAddress& own = settings_.address;
  WEFT_RETURN_IF_ERROR(CheckAddress(address, own.fabric));
  const bool direct = address.gateway == own.gateway &&
                      (settings_.direct_local || address.endpoint == own.endpoint);
  return FindOrAdd(address.gateway, address.endpoint, direct);
}

Result<PeerState*> Peers::FindOrAdd(const IpPort& gateway, EndpointId id, bool direct) {
  if (const auto known = by_address_.find({gateway, id}); known != by_address_.end()) {
    return known->second;
  }
  auto peer = std::make_unique<PeerState>();
  peer->address = {.gateway = gateway, .fabric = settings_.address.fabric, .endpoint = id};
  peer->name = Concat("endpoint ", id, " at ", gateway.ToString());
  const bool reuse = buried_.size() > kLostPeersRemembered;
  if (!reuse && peers_.size() >= kMaxPeers) {
    return Status(ErrorCode::kResourceExhausted,
                  Concat("an endpoint has ", kMaxPeers, " peers at most"));
  }
  WEFT_RETURN_IF_ERROR(connect_(*peer, direct));

  if (reuse) {
    const PeerState& old = *peers_[buried_.front()];
    buried_.PopFront();
    // The old one may be among these, which are quickly found again.
    vector_peers_.clear();
    by_address_.erase({old.address.gateway, old.address.endpoint});
    peer->handle = {old.handle.index, old.handle.generation + 1};
  } else {
    peer->handle = {static_cast<uint32_t>(peers_.size()), 1};
    peers_.emplace_back();
  }
  peer->shown = peer->handle;
  PeerState* added = peer.get();
  peers_[added->handle.index] = std::move(peer);
  by_address_.emplace(std::pair(gateway, id), added);
  return added;
}

Status Peers::CheckAlive(Peer peer) {
  const PeerState* state = Lookup(peer);
  return state != nullptr && state->lost.ok() ? Status() : WhyUnusable(peer);
}

Status Peers::WhyUnusable(Peer peer) {
  if (const PeerState* state = Lookup(peer)) {
    return {state->lost.code(), Concat(state->name, ": ", state->lost.message())};
  }
  if (vector_ != nullptr && peer.index >= AddressVectorCore::kFirstIndex) {
    WEFT_ASSIGN_OR_RETURN(const AddressEntry entry, vector_->Lookup(peer));
    WEFT_RETURN_IF_ERROR(FindOrAdd(EndpointAddress::From(entry.address)).status());
  }
  if (peer.generation != 0 && peer.index < peers_.size() &&
      peer.generation < peers_[peer.index]->handle.generation) {
    return {ErrorCode::kPeerGone, "the peer closed its endpoint or died long ago"};
  }
  return {ErrorCode::kInvalidArgument,
          Concat("the peer is not one that ", settings_.name, " resolved or received from")};
}

Status Peers::Bind(std::shared_ptr<AddressVectorCore> vector) {
  if (vector_ != nullptr) {
    return {ErrorCode::kAlreadyExists, Concat(settings_.name, " has an address vector already")};
  }
  vector_ = std::move(vector);
  vector_version_ = &vector_->version();
  return {};
}

PeerState* Peers::LookupInVector(Peer peer) {
  if (vector_ == nullptr) return nullptr;
  const uint64_t version = vector_version_->load();
  const Result<AddressEntry> entry = vector_->Lookup(peer);
  if (!entry.ok()) return nullptr;
  const Result<PeerState*> found = FindOrAdd(EndpointAddress::From(entry->address));
  if (!found.ok()) return nullptr;
  const size_t slot = peer.index - AddressVectorCore::kFirstIndex;
  if (slot >= vector_peers_.size()) vector_peers_.resize(slot + 1);
  vector_peers_[slot] = {version, peer.generation, *found};
  return *found;
}

void Peers::ConsultVector(PeerState& peer) {
  peer.vector_version = vector_version_->load();
  std::tie(peer.shown, peer.user_id) =
      vector_->Find(peer.address).value_or(std::pair(peer.handle, kNoUserId));
}

void Peers::AddAllOfVector() {
  const uint64_t version = vector_version_->load();
  if (std::exchange(vector_version_added_, version) == version) return;
  for (const Peer peer : vector_->Handles()) Lookup(peer);
}

void Peers::MarkLost(PeerState& peer, const Status& cause) {
  if (!peer.lost.ok()) return;
  peer.lost = cause;
  newly_lost_.push_back(&peer);
  chores_.Add();
}

void Peers::MarkBroken(PeerState& peer, std::string_view how) {
  MarkLost(peer, {ErrorCode::kProtocolError, Concat("it broke the protocol: ", how)});
}

void Peers::Bury(PeerState& peer) {
  peer.mover = nullptr;
  peer.local = nullptr;
  peer.channel = nullptr;
  peer.replies = {};
  peer.request_account.ranges = {};
  buried_.Append() = peer.handle.index;
}

}  // namespace weft
