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
  link_.Reset(bytes_per_second);
  due_ = {};
}

void FairQueue::OnRateChanged(Share& share) {
  AccountOf(share).cap.Reset(share.rate);
  AccountOf(share).held_until = {};
  due_ = {};
}

void FairQueue::Debit(Instant now, Share& domain, uint64_t bytes) {
  link_.Spend(now, bytes, kLinkBurst);
  for (Share* share : {&domain, domain.parent.get()}) {
    Share::Account& account = AccountOf(*share);
    account.cap.Spend(now, bytes, kCapBurst);
    account.lead += bytes * ShareConfig::kMaxWeight / share->weight;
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
  Share::Account& account = AccountOf(share);
  if (account.cap.free_at() > std::max(now, account.held_until)) {
    const Instant since = std::max(now, account.held_until);
    account.held_until = account.cap.free_at() + kCapRest;
    share.traffic[static_cast<size_t>(direction_)].throttled += account.held_until - since;
  }
  return account.held_until;
}

Instant FairQueue::ReleaseOfAny(Instant now, Share& fabric) {
  Instant first = kNever;
  for (Share* domain : AccountOf(fabric).waiting) first = std::min(first, ReleaseOf(now, *domain));
  return std::max(first, ReleaseOf(now, fabric));
}

template <typename Release>
Share& FairQueue::Pick(Instant now, const std::vector<Share*>& siblings, Release release) {
  Share& picked = **std::ranges::min_element(siblings, {}, [&](Share* share) {
    return std::pair(release(*share) > now, AccountOf(*share).lead);
  });
  // Leads stop at 0, so a share earns nothing while it is idle or held.
  const uint64_t passed = AccountOf(picked).lead;
  for (Share* share : siblings) AccountOf(*share).lead -= std::min(passed, AccountOf(*share).lead);
  return picked;
}

uint64_t FairQueue::TurnOf(const Share& domain) const {
  const uint64_t bytes = std::min({BytesIn(kLinkTurn, link_.rate()), BytesIn(kCapTurn, domain.rate),
                                   BytesIn(kCapTurn, domain.parent->rate)});
  return std::clamp(bytes, kLeastTurn, kLargestTurn);
}

size_t FairQueue::ServeEntries(Instant now) {
  size_t work = 0;
  for (uint64_t spent = 0;; ++work) {
    due_ = kNever;
    for (Share* fabric : waiting_) due_ = std::min(due_, ReleaseOfAny(now, *fabric));
    due_ = std::max(due_, link_.free_at());
    if (due_ > now || spent >= kBytesPerPass) return work;

    Share& fabric = Pick(now, waiting_, [&](Share& share) { return ReleaseOfAny(now, share); });
    Share& picked =
        Pick(now, AccountOf(fabric).waiting, [&](Share& share) { return ReleaseOf(now, share); });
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
