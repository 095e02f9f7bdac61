#include "dataplane/gateway/bulk/pulls_within_node.h"

#include <algorithm>

namespace weft::gateway {
namespace {

// A turn is tens of microseconds of copying, and less while other domains wait for theirs.
constexpr uint64_t kLocalTurn = 256 * kKiB;
constexpr uint64_t kContendedLocalTurn = 64 * kKiB;
// A small copy costs more than its bytes do, so it is charged at least this much.
constexpr size_t kLeastLocalCharge = 1 * kKiB;

}  // namespace

bool PullsWithinNode::Start(Copy& pull, const CheckedRange& /*destination*/) {
  const auto [entry, added] = by_domain_.try_emplace(pull.share.get(), pull.share);
  DomainPulls& domain = entry->second;
  if (added) {
    domain.queue_entry.serve = [this, &domain](Instant now, uint64_t most) {
      return Serve(now, domain, most);
    };
  }
  domain.waiting.push_back({.id = pull.id()});
  queue_.Add(domain.queue_entry);
  pull.method = this;
  return true;
}

uint64_t PullsWithinNode::Serve(Instant now, DomainPulls& domain, uint64_t most) {
  most = std::min(most, queue_.IsContended(now) ? kContendedLocalTurn : kLocalTurn);
  uint64_t spent = 0;
  while (spent < most && !domain.waiting.empty()) {
    const auto [id, copied] = domain.waiting.front();
    domain.waiting.pop_front();
    const Copy* pull = copies_.Find(id);
    if (pull == nullptr) continue;
    const size_t size = CopyPiece(*pull, copied, most);
    domain.queue_entry.domain()->Count(Direction::kLocal, size);
    spent += std::max(size, kLeastLocalCharge);
    if (copies_.Find(id) != nullptr) domain.waiting.push_back({id, copied + size});
  }
  if (domain.waiting.empty()) {
    by_domain_.erase(domain.queue_entry.domain().get());
  } else {
    queue_.Add(domain.queue_entry);
  }
  return spent;
}

size_t PullsWithinNode::CopyPiece(const Copy& pull, uint64_t copied, size_t most) {
  const uint64_t length = pull.length();
  const CheckedRange from = sources_.Resolve(*pull.peer, pull.remote);
  const CheckedRange to = ranges_.LocalRange(pull);
  if (!from.ok() || !to.ok()) {
    owner_.OnPullEnded(pull.id(), from.ok() ? to.error : from.error);
    return 0;
  }
  const size_t size = std::min<uint64_t>(most, length - copied);
  // Pieces go from the end where they would otherwise overwrite what has yet to be read.
  const bool backwards = to.region == from.region && to.data > from.data &&
                         static_cast<uint64_t>(to.data - from.data) < length;
  ErrorCode error =
      regions_.CopyBetween(to, from, backwards ? length - copied - size : copied, size);
  if (error == ErrorCode::kOk && pull.reads_grant()) {
    error = sources_.Resolve(*pull.peer, pull.remote).error;  // It may have expired meanwhile.
  }
  sources_.CountSent(*pull.peer, pull.remote, size);
  if (error != ErrorCode::kOk || copied + size == length) owner_.OnPullEnded(pull.id(), error);
  return size;
}

}  // namespace weft::gateway
