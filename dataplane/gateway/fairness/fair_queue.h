// Decides whose bytes move next in one direction: a fabric by its weight, then one of its domains
// by theirs, then that domain's entries in rotation. It holds all of them to their rate caps, and
// to the link's rate.
#pragma once

#include <vector>

#include "dataplane/gateway/fairness/node_turns.h"

namespace weft::gateway {

class FairQueue {
 public:
  // `budgets` must outlive it.
  FairQueue(Direction direction, NodeBudgets& budgets, size_t shard)
      : direction_(direction),
        link_(budgets.link(direction).cap),
        turns_(budgets, direction, shard),
        next_comparison_(turns_.has_siblings() && direction == Direction::kPulled ? Instant()
                                                                                  : kNever) {}

  Direction direction() const { return direction_; }
  const NodeTurns& turns() const { return turns_; }
  void SetLinkRate(uint64_t bytes_per_second);
  // Gives effect to the share's new `rate`.
  void OnRateChanged(Share& share);

  bool Limits(const Share& domain) const { return link_rate_ != 0 || domain.capped(); }
  // Whether more than one domain has been busy lately.
  bool IsContended(Instant now) const { return now < contended_until_; }
  // Whether the domain may move bytes at once, without waiting in the queue. It must Charge them.
  bool IsOpenTo(Instant now, const Share& domain) const {
    return !IsContended(now) && !Limits(domain);
  }

  void Charge(Instant now, Share& domain, uint64_t bytes) {
    if (&domain != last_charged_) [[unlikely]] {
      last_charged_ = &domain;
      if (now < last_charged_at_ + kContentionMemory) contended_until_ = now + kContentionMemory;
    }
    last_charged_at_ = now;
    if (now >= next_comparison_) [[unlikely]] {
      CompareWithSiblings(now, domain);
    }
    if (!IsOpenTo(now, domain)) [[unlikely]] {
      Debit(now, domain, bytes);
    }
  }

  // Does nothing if the entry is waiting already.
  void Add(FairQueueEntry& entry);
  void Remove(FairQueueEntry& entry);

  // Serves a bounded number of bytes. Returns the work done.
  size_t Poll(Instant now) { return now < due_ ? 0 : ServeEntries(now); }
  Instant NextDeadline() const { return due_; }

 private:
  // Two domains that move bytes within this time of each other are taken to compete.
  static constexpr Duration kContentionMemory = std::chrono::milliseconds(100);

  Share::Account& AccountOf(Share& share) const {
    return share.accounts[static_cast<size_t>(direction_)];
  }
  // All shards' pulls come over one link, so domains on different shards compete too.
  void CompareWithSiblings(Instant now, const Share& domain);
  void Debit(Instant now, Share& domain, uint64_t bytes);
  size_t ServeEntries(Instant now);
  // When the share's own cap next lets it move.
  Instant ReleaseOf(Instant now, Share& share);
  // When the caps next let any of the fabric's waiting domains move.
  Instant ReleaseOfAny(Instant now, Share& fabric);
  // The least advanced of the waiting domains that are free to move at `time`. There must be one.
  Share& Pick(Instant now, Instant time);
  // Gives the share's siblings the credit for its going next.
  void Pass(Share& picked, const std::vector<Share*>& siblings);
  uint64_t TurnOf(const Share& domain) const;

  const Direction direction_;
  RateLimit& link_;
  uint64_t link_rate_ = 0;  // It is read for every batch, and other shards write beside link_'s.
  NodeTurns turns_;
  Instant next_comparison_;
  std::vector<Share*> waiting_;  // The fabrics that have entries.
  Instant due_ = kNever;
  const Share* last_charged_ = nullptr;  // It is only compared, since it may be gone.
  Instant last_charged_at_ = Instant::min();
  Instant contended_until_;
};

}  // namespace weft::gateway
