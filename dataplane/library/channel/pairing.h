#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <string>

#include "dataplane/base/fork.h"
#include "dataplane/base/memory.h"
#include "dataplane/formats/address.h"
#include "dataplane/formats/pair_layout.h"

namespace weft {

// What a program holds of an endpoint of its node, once for all of its own endpoints.
struct Neighbour {
  Mapping wake_hints;  // It may have shared none.
  // Only an endpoint of our own domain shares these two, since each holder could spoil them for the
  // others.
  PrivateFd doorbell;
  Mapping bounce_buffer;
  std::atomic<bool> ended = false;  // Its doorbell has hung up.
};

// What the gateway gave two endpoints of this node so that they can talk.
//
// The two may get several pairings, in one order, and either may lack the room for any. They use
// the first that both have joined. To move on to a later one, a side withdraws from the earlier,
// which works only while the other has not joined it.
struct Pairing {
  PairSide& mine() const { return memory.At<PairSide>(PairLayout::SideOffset(side)); }
  PairSide& theirs() const { return memory.At<PairSide>(PairLayout::SideOffset(peers_side)); }
  // Returns the socket that wakes the peer, or -1 if the peer is this very endpoint.
  int doorbell() const {
    return socket.valid() || neighbour == nullptr ? socket.get() : neighbour->doorbell.get();
  }

  // Tells the peer that we hold our half. False if it has withdrawn.
  bool Join() const;
  bool joined_by_both() const { return members().load() == kBoth; }
  // False if it is too late for that.
  bool Withdraw() const;
  // Tells the peer that we will never read or write the pair again.
  void HangUp() const;
  bool hung_up() const {
    return theirs().hung_up.load() != 0 || (neighbour != nullptr && neighbour->ended.load());
  }

  EndpointId peer = 0;
  std::string peer_name;
  Mapping memory;
  PrivateFd socket;  // Endpoints of two domains wake each other by a socket pair of their own.
  std::shared_ptr<const Neighbour> neighbour;
  size_t side = 0;
  size_t peers_side = 0;  // An endpoint that talks to itself is on side 0 at both ends.
  bool same_domain = false;

 private:
  static constexpr uint32_t kBoth = 3;
  static constexpr uint32_t kWithdrawn = 4;

  std::atomic<uint32_t>& members() const {
    return memory.At<std::atomic<uint32_t>>(PairLayout::kMembersOffset);
  }
};

}  // namespace weft
