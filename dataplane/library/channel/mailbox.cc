#include "dataplane/library/channel/mailbox.h"

#include <utility>

#include "dataplane/formats/pair_layout.h"
#include "dataplane/ring/doorbell.h"

namespace weft {

void Mailbox::PostPairing(Pairing pairing) {
  const std::lock_guard lock(mutex_);
  if (mail_.pairings.size() >= kMaxPairings) return;
  auto& mine = pairing.memory.At<PairSide>(PairLayout::SideOffset(pairing.side));
  mine.sets_hints.store(pairing.wake_hints.data() != nullptr ? 1 : 0);
  mine.joined.store(1);
  Doorbell::Ring(pairing.socket.get());
  mail_.pairings.push_back(std::move(pairing));
  Announce();
}

void Mailbox::PostRefusal(EndpointId peer, Status status) {
  const std::lock_guard lock(mutex_);
  mail_.refusals.push_back({peer, std::move(status)});
  Announce();
}

void Mailbox::PostShortage(EndpointId peer, std::string peer_name, Status status) {
  const std::lock_guard lock(mutex_);
  if (mail_.shortages.size() >= kMaxPairings) return;
  mail_.shortages[peer] = {std::move(peer_name), std::move(status)};
  Announce();
}

void Mailbox::PostDeleted(Status reason) {
  const std::lock_guard lock(mutex_);
  mail_.deleted = std::move(reason);
  Announce();
}

void Mailbox::SetGatewayDeadline(Instant deadline) {
  const std::lock_guard lock(mutex_);
  gateway_deadline_.store(deadline);
  Announce();
}

Mailbox::Mail Mailbox::Take() {
  const std::lock_guard lock(mutex_);
  has_mail_.store(false);
  return std::exchange(mail_, {});
}

void Mailbox::Announce() {
  if (!has_mail_.exchange(true)) Doorbell::Ring(doorbell_);
}

}  // namespace weft
