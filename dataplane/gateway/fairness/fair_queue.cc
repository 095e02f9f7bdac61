#include "dataplane/gateway/fairness/fair_queue.h"

#include <algorithm>

namespace weft::gateway {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

// This is tens of microseconds of work, after which the poller sees to everything else.
constexpr uint64_t kBytesPerPass = 256 * kKiB;
constexpr uint64_t kLeastTurn = 4 * kKiB;
constexpr uint64_t kLargestTurn = 8 * kMiB;

// A small message waits for one turn here, and for one burst at most in the network.
constexpr Duration kLinkTurn = microseconds(100);
constexpr Duration kLinkBurst = microseconds(250);

// A shard that has let another go first looks again after this long.
constexpr Duration kYield = microseconds(20);

constexpr Duration kCapTurn = milliseconds(1);
// A share that reaches its cap rests this long, so that the poller can sleep between its turns.
constexpr Duration kCapRest = milliseconds(5);
// Longer than the rest, so that neither that nor a late wake-up costs the share anything.
constexpr Duration kCapBurst = milliseconds(20);

uint64_t BytesIn(Duration span, uint64_t rate) {
  return rate == 0 ? kLargestTurn : rate / (std::chrono::seconds(1) / span);
}

}  // namespace

void FairQueueEntry::Withdraw() {
  if (queue_ != nullptr) queue_->Remove(*this);
}

void FairQueue::SetLinkRate(uint64_t bytes_per_second) {
  link_rate_ = bytes_per_second;
  link_.Reset(bytes_per_second);
  due_ = {};
}

void FairQueue::OnRateChanged(Share& share) {
  share.budget(direction_).cap.Reset(share.rate);
  share.budget(direction_).held_until = Instant();
  due_ = {};
}

void FairQueue::CompareWithSiblings(Instant now, const Share& domain) {
  next_comparison_ = now + kContentionMemory / 16;
  if (turns_.MeetsOtherDomain(now, domain, now - kContentionMemory)) {
    contended_until_ = now + kContentionMemory;
  }
}

void FairQueue::Debit(Instant now, Share& domain, uint64_t bytes) {
  link_.Spend(now, bytes, kLinkBurst);
  for (Share* share : {&domain, domain.parent.get()}) {
    share->budget(direction_).cap.Spend(now, bytes, kCapBurst);
    const uint64_t cost = bytes * ShareConfig::kMaxWeight / share->weight;
    if (turns_.Decides(*share)) {
      turns_.Advance(*share, cost);
    } else {
      AccountOf(*share).lead += cost;
    }
  }
}

void FairQueue::Add(FairQueueEntry& entry) {
  if (entry.waiting()) return;
  Share& domain = *entry.domain_;
  if (AccountOf(domain).entries.empty()) {
    std::vector<Share*>& siblings = AccountOf(*domain.parent).waiting;
    if (siblings.empty()) waiting_.push_back(domain.parent.get());
    siblings.push_back(&domain);
  }
  AccountOf(domain).entries.PushBack(entry);
  entry.queue_ = this;
  due_ = {};
}

void FairQueue::Remove(FairQueueEntry& entry) {
  Share& domain = *entry.domain_;
  entry.queue_ = nullptr;
  AccountOf(domain).entries.Remove(entry);
  if (!AccountOf(domain).entries.empty()) return;
  std::vector<Share*>& siblings = AccountOf(*domain.parent).waiting;
  std::erase(siblings, &domain);
  if (siblings.empty()) std::erase(waiting_, domain.parent.get());
}

Instant FairQueue::ReleaseOf(Instant now, Share& share) {
  Budget& budget = share.budget(direction_);
  Instant held_until = budget.held_until;
  const Instant since = std::max(now, held_until);
  const Instant free_at = budget.cap.free_at();
  if (free_at <= since ||
      !budget.held_until.compare_exchange_strong(held_until, free_at + kCapRest)) {
    return held_until;
  }
  share.traffic[static_cast<size_t>(direction_)].throttled += free_at + kCapRest - since;
  return free_at + kCapRest;
}

Instant FairQueue::ReleaseOfAny(Instant now, Share& fabric) {
  Instant first = kNever;
  for (Share* domain : AccountOf(fabric).waiting) first = std::min(first, ReleaseOf(now, *domain));
  return std::max(first, ReleaseOf(now, fabric));
}

Share& FairQueue::Pick(Instant now, Instant time) {
  const auto first = [&](const std::vector<Share*>& siblings, auto release) -> Share& {
    return **std::ranges::min_element(siblings, {}, [&](Share* share) {
      return std::pair((this->*release)(now, *share) > time,
                       turns_.Decides(*share) ? turns_.PlaceOf(*share) : AccountOf(*share).lead);
    });
  };
  return first(AccountOf(first(waiting_, &FairQueue::ReleaseOfAny)).waiting, &FairQueue::ReleaseOf);
}

// Leads stop at 0, so a share earns nothing while it is idle or held.
void FairQueue::Pass(Share& picked, const std::vector<Share*>& siblings) {
  const uint64_t passed = AccountOf(picked).lead;
  for (Share* share : siblings) AccountOf(*share).lead -= std::min(passed, AccountOf(*share).lead);
}

uint64_t FairQueue::TurnOf(const Share& domain) const {
  const uint64_t bytes = std::min({BytesIn(kLinkTurn, link_rate_), BytesIn(kCapTurn, domain.rate),
                                   BytesIn(kCapTurn, domain.parent->rate)});
  return std::clamp(bytes, kLeastTurn, kLargestTurn);
}

size_t FairQueue::ServeEntries(Instant now) {
  size_t work = 0;
  for (uint64_t spent = 0;; ++work) {
    due_ = kNever;
    for (Share* fabric : waiting_) due_ = std::min(due_, ReleaseOfAny(now, *fabric));
    due_ = std::max(due_, link_.free_at());
    if (waiting_.empty()) {
      turns_.Withdraw();
      return work;
    }

    Share& picked = Pick(now, std::max(now, due_));
    if (turns_.Decides(picked)) {
      turns_.Claim(picked, std::max(now, due_));
      if (due_ <= now && turns_.MustYield(now, picked)) due_ = now + kYield;
    }
    if (due_ > now || spent >= kBytesPerPass) return work;
    Pass(*picked.parent, waiting_);
    Pass(picked, AccountOf(*picked.parent).waiting);
    FairQueueEntry& entry = *AccountOf(picked).entries.first();
    // These two are copied, since serving may destroy the entry.
    const SharePtr domain = entry.domain_;
    const FairQueueEntry::Serve serve = entry.serve;
    Remove(entry);
    const uint64_t bytes = serve(now, TurnOf(*domain));
    Charge(now, *domain, bytes);
    spent += std::max<uint64_t>(bytes, kCacheLine);
  }
}

}  // namespace weft::gateway
