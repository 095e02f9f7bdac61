#include "dataplane/gateway/fairness/source_pacer.h"

#include <algorithm>
#include <utility>

namespace weft::gateway {

bool SourcePacer::OnTurnWanted(PeerIdentity identity, RequestId pull, uint64_t bytes,
                               const SharePtr& share, GiveTurn give_turn) {
  PeerRequests& peer = peers_[identity];
  if (const auto known = peer.by_pull.find(pull); known != peer.by_pull.end()) {
    TurnRequest& request = known->second;
    request.bytes += std::min(bytes, UINT64_MAX - request.bytes);
    if (bytes == 0) Erase(peer, request);
    return true;
  }
  if (bytes == 0) return true;
  // The pull of a source that does not exist gets its turn too, and then fails at once.
  if (share == nullptr || !queue_.Limits(*share)) {
    give_turn(pull, bytes);
    return true;
  }
  if (peer.by_pull.size() >= most_requests_of_peer_) return false;

  peer.give_turn = std::move(give_turn);
  const auto [entry, added] = peer.by_domain.try_emplace(share.get(), share);
  DomainRequests& domain = entry->second;
  if (added) {
    domain.queue_entry.serve = [this, &peer, &domain](Instant /*now*/, uint64_t most) {
      return Serve(peer, domain, most);
    };
  }
  domain.waiting.PushBack(peer.by_pull[pull] = {.pull = pull, .bytes = bytes, .domain = &domain});
  queue_.Add(domain.queue_entry);
  return true;
}

uint64_t SourcePacer::Serve(PeerRequests& peer, DomainRequests& domain, uint64_t most) {
  TurnRequest& request = *domain.waiting.first();
  const uint64_t bytes = std::min(most, request.bytes);
  peer.give_turn(request.pull, bytes);
  request.bytes -= bytes;
  domain.bytes_of_first += bytes;
  queue_.Add(domain.queue_entry);
  if (request.bytes == 0) {
    Erase(peer, request);
  } else if (domain.bytes_of_first >= kBytesBeforeNextPull) {
    domain.bytes_of_first = 0;
    domain.waiting.PopFront();
    domain.waiting.PushBack(request);
  }
  return bytes;
}

void SourcePacer::Erase(PeerRequests& peer, TurnRequest& request) {
  DomainRequests& domain = *request.domain;
  if (domain.waiting.first() == &request) domain.bytes_of_first = 0;
  domain.waiting.Remove(request);
  peer.by_pull.erase(RequestId{request.pull});
  if (domain.waiting.empty()) peer.by_domain.erase(domain.queue_entry.domain().get());
}

size_t SourcePacer::waiting_requests() const {
  size_t count = 0;
  for (const auto& [identity, peer] : peers_) count += peer.by_pull.size();
  return count;
}

}  // namespace weft::gateway
