#include "dataplane/gateway/bulk/pulls_within_node.h"

#include <algorithm>
#include <utility>

namespace weft::gateway {
namespace {

// A turn is tens of microseconds of copying, and less while other domains wait for theirs.
constexpr uint64_t kLocalTurn = 256 * kKiB;
constexpr uint64_t kContendedLocalTurn = 64 * kKiB;
// A small copy costs more than its bytes do, so it is charged at least this much.
constexpr size_t kLeastLocalCharge = 1 * kKiB;
// So does a short range of a list, which misses the cache at both ends.
constexpr size_t kLeastStretchCharge = 128;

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
    LocalPull progress = domain.waiting.front();
    domain.waiting.pop_front();
    const Copy* pull = copies_.Find(progress.id);
    if (pull == nullptr) continue;
    spent += std::max<uint64_t>(Advance(*pull, progress, most), kLeastLocalCharge);
    if (copies_.Find(progress.id) != nullptr) domain.waiting.push_back(progress);
  }
  if (domain.waiting.empty()) {
    by_domain_.erase(domain.queue_entry.domain().get());
  } else {
    queue_.Add(domain.queue_entry);
  }
  return spent;
}

uint64_t PullsWithinNode::Advance(const Copy& pull, LocalPull& progress, uint64_t most) {
  const PullSource source = pull.RemoteHull();
  const CheckedRange from = sources_.Resolve(*pull.peer, source);
  const CheckedRange to = ranges_.LocalRange(pull);
  ErrorCode error = from.ok() ? to.error : from.error;
  RangeList::Cursor sources = pull.SourceCursor(progress.position);
  RangeList::Cursor destinations = pull.DestinationCursor(progress.position);
  CheckedRange stretch_from = from;
  CheckedRange stretch_to = to;
  uint64_t bytes = 0;
  uint64_t cost = 0;
  while (error == ErrorCode::kOk && cost < most && progress.position != pull.length()) {
    const RangeList::Piece stretch = sources.Take(destinations.Peek().size);
    stretch_from.data = from.data + stretch.offset;
    stretch_to.data = to.data + destinations.Take(stretch.size).offset;
    const uint64_t size = std::min(most - cost, stretch.size - progress.copied);
    error = CopyStretch(stretch_to, stretch_from, stretch.size, progress.copied, size);
    bytes += size;
    cost += std::max<uint64_t>(size, kLeastStretchCharge);
    progress.copied += size;
    if (progress.copied == stretch.size) progress.position += std::exchange(progress.copied, 0);
  }
  if (error == ErrorCode::kOk && pull.reads_grant()) {
    error = sources_.Resolve(*pull.peer, source).error;  // It may have expired meanwhile.
  }
  pull.share->Count(Direction::kLocal, bytes);
  sources_.CountSent(*pull.peer, source, bytes);
  if (error != ErrorCode::kOk || progress.position == pull.length()) {
    owner_.OnPullEnded(pull.id(), error);
  }
  return cost;
}

ErrorCode PullsWithinNode::CopyStretch(const CheckedRange& to, const CheckedRange& from,
                                       uint64_t length, uint64_t copied, uint64_t size) {
  // Pieces go from the end where they would otherwise overwrite what has yet to be read.
  const bool backwards = to.region == from.region && to.data > from.data &&
                         static_cast<uint64_t>(to.data - from.data) < length;
  return regions_.CopyBetween(to, from, backwards ? length - copied - size : copied, size);
}

}  // namespace weft::gateway
