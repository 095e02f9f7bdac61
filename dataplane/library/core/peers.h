#pragma once

#include <atomic>
#include <bit>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "dataplane/base/fifo.h"
#include "dataplane/library/core/address_vector_core.h"
#include "dataplane/library/core/close_state.h"
#include "dataplane/library/core/endpoint_settings.h"
#include "dataplane/library/core/peer_state.h"
#include "dataplane/library/wait/chores.h"

namespace weft {

// An endpoint's table of peers, by handle and by address. A peer that is lost keeps its place for
// a while, so that errors can still name it.
class Peers {
 public:
  // Gives a new peer its channel and its mover. `direct` asks for those of a pair on this node.
  using Connect = std::function<Status(PeerState& peer, bool direct)>;

  Peers(const EndpointSettings& settings, const CloseState& close_state, Chores& chores,
        Connect connect);

  // Takes one of the table's own handles, and returns null if that is stale or made up.
  PeerState* Find(Peer peer) const {
    if (peer.index >= peers_.size()) return nullptr;
    PeerState* state = peers_[peer.index].get();
    return std::bit_cast<uint64_t>(state->handle) == std::bit_cast<uint64_t>(peer) ? state
                                                                                   : nullptr;
  }
  // Also takes the address vector's handles, as a program may pass either.
  PeerState* Lookup(Peer peer);
  // Null if that endpoint of this node is not in the table.
  PeerState* FindOnThisNode(EndpointId id) const;
  Result<PeerState*> FindOrAdd(const EndpointAddress& address);
  Result<PeerState*> FindOrAdd(const IpPort& gateway, EndpointId id, bool direct);
  std::span<const std::unique_ptr<PeerState>> all() const { return peers_; }
  size_t count_unburied() const { return peers_.size() - buried_.size(); }

  Status CheckAlive(Peer peer);
  [[gnu::cold]] Status WhyUnusable(Peer peer);

  Status Bind(std::shared_ptr<AddressVectorCore> vector);
  // Whether the peer's `shown` and `user_id` are up to date.
  bool IsIdentified(const PeerState& peer) const {
    return peer.vector_version == vector_version_->load(std::memory_order_relaxed);
  }
  void Identify(PeerState& peer) {
    if (!IsIdentified(peer)) [[unlikely]] {
      ConsultVector(peer);
    }
  }
  // Adds a peer for each entry of the address vector.
  void AddAllOfVector();

  // Marks the peer as gone for good. Its channel may be in use, so burying it is left as a chore.
  void MarkLost(PeerState& peer, const Status& cause);
  void MarkBroken(PeerState& peer, std::string_view how);
  std::vector<PeerState*> TakeNewlyLost() { return std::exchange(newly_lost_, {}); }
  // Frees all that a lost peer holds. None of its operations may be left in a list.
  void Bury(PeerState& peer);

 private:
  // What a handle of the address vector stood for, as of that version.
  struct VectorPeer {
    uint64_t version = 0;
    uint32_t generation = 0;
    PeerState* state = nullptr;
  };

  [[gnu::noinline]] PeerState* LookupInVector(Peer peer);
  [[gnu::noinline]] void ConsultVector(PeerState& peer);

  std::vector<std::unique_ptr<PeerState>> peers_;
  std::vector<VectorPeer> vector_peers_;
  const std::atomic<uint64_t>* vector_version_;
  std::shared_ptr<AddressVectorCore> vector_;
  uint64_t vector_version_added_ = 0;
  std::map<std::pair<IpPort, EndpointId>, PeerState*> by_address_;
  std::vector<PeerState*> newly_lost_;
  Fifo<uint32_t> buried_;  // Their indexes, oldest first.
  const EndpointSettings& settings_;
  const CloseState& close_state_;
  Chores& chores_;
  const Connect connect_;
};

[[gnu::always_inline]] inline PeerState* Peers::Lookup(Peer peer) {
  if (peer.index < AddressVectorCore::kFirstIndex) return Find(peer);
  const size_t slot = peer.index - AddressVectorCore::kFirstIndex;
  if (slot < vector_peers_.size()) {
    const VectorPeer& known = vector_peers_[slot];
    if (known.generation == peer.generation &&
        known.version == vector_version_->load(std::memory_order_relaxed)) [[likely]] {
      return known.state;
    }
  }
  return LookupInVector(peer);
}

}  // namespace weft
