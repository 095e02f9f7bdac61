#include "dataplane/gateway/fairness/pull_pacer.h"

#include <algorithm>

namespace weft::gateway {
namespace {

constexpr uint64_t kLeastTotalWindow = 128 * kKiB;
constexpr uint64_t kLargestTotalWindow = 2 * kMiB;
// Beyond what the network's queue holds, losses would set the shares instead of the windows.
constexpr uint64_t kContendedTotalWindow = 512 * kKiB;
constexpr uint64_t kLeastWindow = 16 * kKiB;
constexpr uint64_t kTurnsPerWindow = 4;
constexpr uint64_t kFirstWishesPerWindow = 8;
// RDMA reads fill no socket buffer, and their links are that much faster.
constexpr uint64_t kReadWindowFactor = 64;

template <typename Siblings>
uint64_t TotalWeight(const Siblings& siblings) {
  uint64_t total = 0;
  for (const auto& [share, lanes] : siblings) total += share->weight;
  return total;
}

}  // namespace

// Below what the connections would grant, since those divide the capacity evenly.
PullPacer::PullPacer(FairQueue& queue, size_t receive_capacity, Resume resume)
    : queue_(queue),
      window_(std::clamp<uint64_t>(receive_capacity / 2, kLeastTotalWindow, kLargestTotalWindow)),
      resume_(std::move(resume)) {}

uint64_t PullPacer::Allow(RequestId id, PeerGateway& peer, const SharePtr& domain,
                          const PullSource& source, uint64_t wanted, uint64_t rest) {
  const auto known = pulls_.empty() ? pulls_.end() : pulls_.find(id);
  if (known == pulls_.end() && !peer.paces && queue_.IsOpenTo(Now(), *domain)) [[likely]] {
    queue_.Charge(Now(), *domain, wanted);
    domain->Count(Direction::kPulled, wanted);
    return wanted;
  }
  Pull& pull = known == pulls_.end() ? Add(id, peer, domain) : known->second;
  // The source is charged for each turn that it gives, used or not. So a pull asks only a window
  // ahead, and less until it has shown that it moves.
  const uint64_t window = peer.reads() == nullptr ? window_ : window_ * kReadWindowFactor;
  const uint64_t most = std::clamp(source.length - rest, window / kFirstWishesPerWindow, window);
  const uint64_t ahead = pull.awaiting_source + pull.awaiting_queue + pull.allowed;
  const uint64_t more = ahead > most / 2 ? 0 : std::max(std::min(rest, most), ahead) - ahead;
  if (more != 0 && peer.paces) {
    pull.awaiting_source += more;
    unsent_wishes_.push_back({.request = id,
                              .endpoint = source.name[0],
                              .key = source.name[1],
                              .offset = source.offset,
                              .length = more});
  } else {
    MakeReady(pull, more);
  }
  const uint64_t bytes = std::min(wanted, pull.allowed);
  pull.allowed -= bytes;
  domain->Count(Direction::kPulled, bytes);
  return bytes;
}

PullPacer::Pull& PullPacer::Add(RequestId id, PeerGateway& peer, const SharePtr& domain) {
  LanesOfDomain& lanes = lanes_[domain->parent.get()][domain.get()];
  Lane& lane = lanes.try_emplace(&peer, domain, peer).first->second;
  if (lane.pulls++ == 0) {
    lane.queue_entry.serve = [this, &lane](Instant /*now*/, uint64_t most) {
      return Serve(lane, most);
    };
  }
  return pulls_[id] = {.id = id, .lane = &lane};
}

size_t PullPacer::SendWishes() {
  for (const TurnWantedMessage& wish : unsent_wishes_) {
    const auto pull = pulls_.find(wish.request);
    if (pull != pulls_.end()) pull->second.lane->peer.SendSurely(AsBytes(wish));
  }
  unsent_wishes_.clear();
  return 1;
}

void PullPacer::OnTurn(const PeerGateway& peer, RequestId id, uint64_t bytes) {
  const auto found = pulls_.find(id);
  if (found == pulls_.end() || &found->second.lane->peer != &peer) return;
  Pull& pull = found->second;
  bytes = std::min(bytes, pull.awaiting_source);
  pull.awaiting_source -= bytes;
  MakeReady(pull, bytes);
}

void PullPacer::MakeReady(Pull& pull, uint64_t bytes) {
  if (bytes == 0) return;
  pull.awaiting_queue += bytes;
  pull.lane->ready.Include(pull);
  ClaimIfRoom(*pull.lane);
}

void PullPacer::ClaimIfRoom(Lane& lane) {
  if (!lane.ready.empty() && lane.unsettled < lane.window) queue_.Add(lane.queue_entry);
}

uint64_t PullPacer::WindowOf(const Lane& lane) const {
  const Share& domain = *lane.queue_entry.domain();
  const LanesOfFabric& siblings = lanes_.at(domain.parent.get());
  const uint64_t total =
      queue_.IsContended(Now()) ? std::min(window_, kContendedTotalWindow) : window_;
  const uint64_t of_fabric = total * domain.parent->weight / TotalWeight(lanes_);
  const uint64_t of_domain = of_fabric * domain.weight / TotalWeight(siblings);
  const uint64_t window = std::max(of_domain / siblings.at(&domain).size(), kLeastWindow);
  return lane.peer.reads() == nullptr ? window : window * kReadWindowFactor;
}

uint64_t PullPacer::Serve(Lane& lane, uint64_t most) {
  if (lane.ready.empty()) return 0;
  lane.window = WindowOf(lane);
  Pull& pull = *lane.ready.first();
  const uint64_t bytes = std::min({most, lane.window / kTurnsPerWindow, pull.awaiting_queue});
  pull.awaiting_queue -= bytes;
  pull.allowed += bytes;
  pull.unsettled += bytes;
  lane.unsettled += bytes;
  lane.bytes_of_first += bytes;
  if (pull.awaiting_queue == 0 || lane.bytes_of_first >= kBytesBeforeNextPull) {
    lane.bytes_of_first = 0;
    lane.ready.PopFront();
    if (pull.awaiting_queue != 0) lane.ready.PushBack(pull);
  }
  ClaimIfRoom(lane);
  resume_(pull.id, lane.peer);
  return bytes;
}

void PullPacer::Settle(RequestId id, uint64_t bytes) {
  const auto found = pulls_.find(id);
  if (found == pulls_.end()) return;
  Pull& pull = found->second;
  // Bytes may come twice, or have been asked for before the pull was paced.
  bytes = std::min(bytes, pull.unsettled - pull.allowed);
  pull.unsettled -= bytes;
  pull.lane->unsettled -= bytes;
  ClaimIfRoom(*pull.lane);
}

void PullPacer::Forget(RequestId id) {
  const auto ended = pulls_.extract(id);
  if (ended.empty()) return;
  Pull& pull = ended.mapped();
  Lane& lane = *pull.lane;
  if (pull.awaiting_source != 0) {
    lane.peer.SendSurely(AsBytes(TurnWantedMessage{.request = id}));
  }
  lane.ready.Exclude(pull);
  lane.unsettled -= pull.unsettled;
  if (--lane.pulls != 0) return ClaimIfRoom(lane);

  const SharePtr domain = lane.queue_entry.domain();
  LanesOfFabric& siblings = lanes_.at(domain->parent.get());
  LanesOfDomain& lanes = siblings.at(domain.get());
  lanes.erase(&lane.peer);
  if (lanes.empty()) siblings.erase(domain.get());
  if (siblings.empty()) lanes_.erase(domain->parent.get());
}

}  // namespace weft::gateway
