#include "dataplane/gateway/fairness/fair_queue.h"

#include <algorithm>

namespace weft::gateway {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

// Tens of microseconds of work, after which the poller sees to everything else.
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

void Claim::Withdraw() {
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

void FairQueue::Debit(Share& domain, uint64_t bytes) {
  link_.Spend(now_, bytes, kLinkBurst);
  for (Share* share : {&domain, domain.parent.get()}) {
    Share::Account& account = AccountOf(*share);
    account.cap.Spend(now_, bytes, kCapBurst);
    account.lead += bytes * ShareConfig::kMaxWeight / share->weight;
  }
}

void FairQueue::Add(Claim& claim) {
  if (claim.waiting()) return;
  Share& domain = *claim.domain_;
  if (AccountOf(domain).claims.empty()) {
    std::vector<Share*>& siblings = AccountOf(*domain.parent).waiting;
    if (siblings.empty()) waiting_.push_back(domain.parent.get());
    siblings.push_back(&domain);
  }
  AccountOf(domain).claims.PushBack(claim);
  claim.queue_ = this;
  due_ = {};
}

void FairQueue::Remove(Claim& claim) {
  Share& domain = *claim.domain_;
  claim.queue_ = nullptr;
  AccountOf(domain).claims.Remove(claim);
  if (!AccountOf(domain).claims.empty()) return;
  std::vector<Share*>& siblings = AccountOf(*domain.parent).waiting;
  std::erase(siblings, &domain);
  if (siblings.empty()) std::erase(waiting_, domain.parent.get());
}

Instant FairQueue::ReleaseOf(Share& share) {
  Share::Account& account = AccountOf(share);
  if (account.cap.free_at() > std::max(now_, account.held_until)) {
    const Instant since = std::max(now_, account.held_until);
    account.held_until = account.cap.free_at() + kCapRest;
    share.traffic[static_cast<size_t>(direction_)].throttled += account.held_until - since;
  }
  return account.held_until;
}

Instant FairQueue::ReleaseOfAny(Share& fabric) {
  Instant first = kNever;
  for (Share* domain : AccountOf(fabric).waiting) first = std::min(first, ReleaseOf(*domain));
  return std::max(first, ReleaseOf(fabric));
}

template <typename Release>
Share& FairQueue::Pick(const std::vector<Share*>& siblings, Release release) {
  Share& picked = **std::ranges::min_element(siblings, {}, [&](Share* share) {
    return std::pair(release(*share) > now_, AccountOf(*share).lead);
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

size_t FairQueue::ServeClaims() {
  size_t work = 0;
  for (uint64_t spent = 0;; ++work) {
    due_ = kNever;
    for (Share* fabric : waiting_) due_ = std::min(due_, ReleaseOfAny(*fabric));
    due_ = std::max(due_, link_.free_at());
    if (due_ > now_ || spent >= kBytesPerPass) return work;

    Share& fabric = Pick(waiting_, [this](Share& share) { return ReleaseOfAny(share); });
    Share& picked =
        Pick(AccountOf(fabric).waiting, [this](Share& share) { return ReleaseOf(share); });
    Claim& claim = *AccountOf(picked).claims.first();
    // Copies, since serving may destroy the claim.
    const SharePtr domain = claim.domain_;
    const Claim::Serve serve = claim.serve;
    Remove(claim);
    const uint64_t bytes = serve(TurnOf(*domain));
    Charge(*domain, bytes);
    spent += std::max<uint64_t>(bytes, kCacheLine);
  }
}

}  // namespace weft::gateway
