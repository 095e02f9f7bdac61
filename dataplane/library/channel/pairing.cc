#include "dataplane/library/channel/pairing.h"

#include "dataplane/ring/doorbell.h"

namespace weft {

bool Pairing::Join() const {
  const bool hints = neighbour != nullptr && neighbour->wake_hints.data() != nullptr;
  mine().sets_hints.store(hints ? 1 : 0);
  const uint32_t before = members().fetch_or(side == peers_side ? kBoth : 1U << side);
  if ((before & kWithdrawn) != 0) return false;
  // A peer that joins after us needs no news of it.
  if (before != 0) Doorbell::Ring(doorbell());
  return true;
}

bool Pairing::Withdraw() const {
  uint32_t seen = 1U << side;
  return members().compare_exchange_strong(seen, seen | kWithdrawn) || seen != kBoth;
}

void Pairing::HangUp() const {
  mine().hung_up.store(1);
  // A socket of the pair's own is about to close, which says the same.
  if (!socket.valid() && neighbour != nullptr && !hung_up()) Doorbell::Ring(doorbell());
}

}  // namespace weft
