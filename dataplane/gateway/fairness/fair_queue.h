// Decides whose bytes move next in one direction: a fabric by its weight, then one of its domains
// by theirs, then that domain's claims in rotation. It holds all of them to their rate caps, and
// to the link's rate.
#pragma once

#include <vector>

#include "dataplane/gateway/fairness/share.h"

namespace weft::gateway {

class FairQueue {
 public:
  // `now` is the poller's reading of the clock.
  FairQueue(Direction direction, const Instant& now) : direction_(direction), now_(now) {}

  void SetLinkRate(uint64_t bytes_per_second);
  // Gives effect to the share's new `rate`.
  void OnRateChanged(Share& share);

  bool Limits(const Share& domain) const { return link_.rate() != 0 || domain.capped(); }
  // More than one domain has been busy lately.
  bool contended() const { return now_ < contended_until_; }
  // Whether the domain may move bytes at once, with no claim. It must Charge them.
  bool IsOpenTo(const Share& domain) const { return !contended() && !Limits(domain); }

  void Charge(Share& domain, uint64_t bytes) {
    if (&domain != last_charged_) [[unlikely]] {
      last_charged_ = &domain;
      if (now_ < last_charged_at_ + kContentionMemory) contended_until_ = now_ + kContentionMemory;
    }
    last_charged_at_ = now_;
    if (!IsOpenTo(domain)) [[unlikely]]
      Debit(domain, bytes);
  }

  // Does nothing if the claim is waiting already.
  void Add(Claim& claim);
  void Remove(Claim& claim);

  // Serves a bounded number of bytes. Returns the work done.
  size_t Poll() { return now_ < due_ ? 0 : ServeClaims(); }
  Instant NextDeadline() const { return due_; }

 private:
  static constexpr Duration kContentionMemory = std::chrono::milliseconds(100);

  Share::Account& AccountOf(Share& share) const {
    return share.accounts[static_cast<size_t>(direction_)];
  }
  void Debit(Share& domain, uint64_t bytes);
  size_t ServeClaims();
  // When the share's own cap next lets it move.
  Instant ReleaseOf(Share& share);
  // The same, for a fabric and the first of its waiting domains.
  Instant ReleaseOfAny(Share& fabric);
  // The least advanced of those that are free to move, of which there must be one.
  template <typename Release>
  Share& Pick(const std::vector<Share*>& siblings, Release release);
  uint64_t TurnOf(const Share& domain) const;

  const Direction direction_;
  const Instant& now_;
  RateLimit link_;
  std::vector<Share*> waiting_;  // Fabrics.
  Instant due_ = kNever;
  const Share* last_charged_ = nullptr;  // Only compared: it may be gone.
  Instant last_charged_at_ = Instant::min();
  Instant contended_until_;
};

}  // namespace weft::gateway
