#include "dataplane/gateway/relay/room_queue.h"

#include <algorithm>
#include <utility>

namespace weft::gateway {
namespace {

// A fast path has room for much, and others should not wait for all of that.
constexpr uint64_t kLongestTurn = 64 * kKiB;

}  // namespace

RoomQueue::Entry::Entry(RoomQueue& queue, PeerGateway& peer, SharePtr domain,
                        FairQueueEntry::Serve serve)
    : queue_(queue),
      peer_(peer),
      serve_(std::move(serve)),
      turn_(std::move(domain), [this](Instant now, uint64_t most) { return TakeTurn(now, most); }) {
}

void RoomQueue::Entry::Join() {
  if (among_ != nullptr) return;
  among_ = &queue_.by_peer_[&peer_];
  among_->entries.PushBack(*this);
  if (among_->admitted) queue_.sent_.Add(turn_);
}

void RoomQueue::Entry::Leave() {
  if (among_ != nullptr) std::exchange(among_, nullptr)->entries.Remove(*this);
}

uint64_t RoomQueue::Entry::TakeTurn(Instant now, uint64_t most) {
  if (!peer_.has_room()) {
    queue_.SetAdmitted(*among_, false);
    return 0;
  }
  Leave();
  // It is copied, since serving may destroy the entry.
  const FairQueueEntry::Serve serve = serve_;
  return serve(now, std::min(most, kLongestTurn));
}

void RoomQueue::SetAdmitted(Waiters& waiters, bool admitted) {
  waiters.admitted = admitted;
  for (Entry* each = waiters.entries.first(); each != nullptr; each = each->links_.next) {
    admitted ? sent_.Add(each->turn_) : each->turn_.Withdraw();
  }
}

void RoomQueue::AdmitAll() {
  std::erase_if(by_peer_, [](const auto& each) { return each.second.entries.empty(); });
  for (auto& [peer, waiters] : by_peer_) {
    if (!waiters.admitted && peer->has_room()) SetAdmitted(waiters, true);
  }
}

Instant RoomQueue::NextDeadline() const {
  const auto is_due = [](const auto& each) {
    return !each.second.admitted && !each.second.entries.empty() && each.first->has_room();
  };
  return std::ranges::any_of(by_peer_, is_due) ? Instant() : kNever;
}

bool RoomQueue::busy() const {
  return std::ranges::any_of(
      by_peer_, [](const auto& each) { return !each.second.entries.empty() && each.first->up(); });
}

}  // namespace weft::gateway
