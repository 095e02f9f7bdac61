#include "dataplane/library/channel/mailbox.h"

#include <utility>

#include "dataplane/ring/doorbell.h"

namespace weft {

void Mailbox::PostPairing(Pairing pairing) {
  const std::lock_guard lock(mutex_);
  if (mail_.pairings.size() >= kMaxPairings || !pairing.Join()) return;
  paired_.insert(pairing.peer);
  mail_.pairings.push_back(std::move(pairing));
  Announce();
}

void Mailbox::PostRefusal(EndpointId peer, Status status) {
  const std::lock_guard lock(mutex_);
  mail_.refusals.push_back({peer, std::move(status)});
  Announce();
}

void Mailbox::PostShortage(EndpointId peer, Shortage shortage) {
  const std::lock_guard lock(mutex_);
  if (mail_.shortages.size() >= kMaxPairings) return;
  mail_.shortages[peer] = std::move(shortage);
  Announce();
}

void Mailbox::PostEnded(EndpointId peer) {
  const std::lock_guard lock(mutex_);
  mail_.ended.push_back(peer);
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

bool Mailbox::HasPairingWith(EndpointId peer) {
  const std::lock_guard lock(mutex_);
  return paired_.contains(peer);
}

Mailbox::Mail Mailbox::Take() {
  const std::lock_guard lock(mutex_);
  has_mail_.store(false);
  paired_.clear();
  return std::exchange(mail_, {});
}

void Mailbox::Announce() {
  if (!has_mail_.exchange(true)) Doorbell::Ring(doorbell_);
}

}  // namespace weft
