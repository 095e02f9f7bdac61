#include "dataplane/link/rdma/queue_pair_keeper.h"

#include <algorithm>

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"
#include "dataplane/link/rdma/background.h"

namespace weft {
namespace {

constexpr Duration kFirstDelay = std::chrono::milliseconds(10);
constexpr Duration kLongestDelay = std::chrono::seconds(5);

}  // namespace

Result<std::shared_ptr<QueuePairKeeper>> QueuePairKeeper::Create(
    std::shared_ptr<ProtectionDomain> domain, const QueuePairShape& shape) {
  std::shared_ptr<QueuePairKeeper> keeper(new QueuePairKeeper(std::move(domain), shape));
  WEFT_ASSIGN_OR_RETURN(keeper->current_, QueuePair::Create(keeper->domain_, shape, 0));
  keeper->address_ = keeper->current_->address();
  return keeper;
}

void QueuePairKeeper::Check(std::shared_ptr<WakeSet> wake) {
  if (checking_.exchange(true)) return;
  // Only a later job can destroy `suspect` while the keeper lives.
  RunInBackground([weak = weak_from_this(), suspect = get(), wake = std::move(wake)] {
    const auto self = weak.lock();
    if (self == nullptr) return;
    self->checking_ = false;
    if (!suspect->IsReadyToSend()) self->Report(&News::found_broken, *wake);
  });
}

void QueuePairKeeper::Rebuild(std::shared_ptr<WakeSet> wake) {
  {
    const std::lock_guard lock(mutex_);
    outage_ = {ErrorCode::kTryAgain,
               Concat("the queue pair on ", domain_->info().name, " is being rebuilt")};
  }
  old_ = std::move(current_);
  Schedule(&QueuePairKeeper::StopOld, std::move(wake), Duration::zero());
}

QueuePairKeeper::News QueuePairKeeper::TakeNews() {
  const std::lock_guard lock(mutex_);
  has_news_.store(false, std::memory_order_relaxed);
  News news = std::exchange(news_, {});
  if (current_ == nullptr) news.found_broken = false;  // It was about the old queue pair.
  if (news.rebuilt) {
    current_ = std::move(fresh_);
    address_ = current_->address();
    outage_ = {};
  }
  return news;
}

RailAddress QueuePairKeeper::last_address() const {
  const std::lock_guard lock(mutex_);
  return address_;
}

Result<RailAddress> QueuePairKeeper::address() const {
  const std::lock_guard lock(mutex_);
  if (!outage_.ok()) return outage_;
  return address_;
}

void QueuePairKeeper::Schedule(Step step, std::shared_ptr<WakeSet> wake, Duration delay) {
  RunInBackground(
      [weak = weak_from_this(), step, wake = std::move(wake)] {
        if (const auto self = weak.lock()) (*self.*step)(wake);
      },
      delay);
}

void QueuePairKeeper::StopOld(const std::shared_ptr<WakeSet>& wake) {
  if (old_->Stop()) {
    old_.reset();
    Report(&News::stopped, *wake);
    Schedule(&QueuePairKeeper::MakeNew, wake, NextDelay());
  } else {
    Report(&News::rebuild_failed, *wake);
    Schedule(&QueuePairKeeper::StopOld, wake, NextDelay());
  }
}

void QueuePairKeeper::MakeNew(const std::shared_ptr<WakeSet>& wake) {
  auto made = QueuePair::Create(domain_, shape_, last_address().qkey);
  const bool ok = made.ok();
  {
    const std::lock_guard lock(mutex_);
    if (ok) {
      fresh_ = *std::move(made);
    } else {
      outage_ = made.status();
    }
  }
  Report(ok ? &News::rebuilt : &News::rebuild_failed, *wake);
  if (!ok) Schedule(&QueuePairKeeper::MakeNew, wake, NextDelay());
}

void QueuePairKeeper::Report(bool News::*item, WakeSet& wake) {
  {
    const std::lock_guard lock(mutex_);
    news_.*item = true;
    has_news_.store(true, std::memory_order_relaxed);
  }
  wake.Notify();
}

// There is no delay after a quiet spell, and a growing one while rebuilds fail or do not last.
Duration QueuePairKeeper::NextDelay() {
  const Instant now = Now();
  const bool quiet = last_attempt_ == Instant() || now - last_attempt_ > 2 * kLongestDelay;
  last_attempt_ = now;
  delay_ = quiet ? Duration::zero() : std::clamp(2 * delay_, kFirstDelay, kLongestDelay);
  return delay_;
}

}  // namespace weft
