// A fabric's or a domain's share of the gateway, as one shard has it, and the work that waits for
// its turn under it.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "dataplane/base/list.h"
#include "dataplane/gateway/fairness/node_budgets.h"

namespace weft::gateway {

class FairQueue;
struct Share;
using SharePtr = std::shared_ptr<Share>;
// Tells one peer from another. The pacers only compare it, and so need not know what a peer is.
using PeerIdentity = const void*;

// The place in a FairQueue of some work that has bytes to move for one domain. It leaves the queue
// when it is destroyed.
class FairQueueEntry {
 public:
  // Moves up to about `most` bytes, and says how many. The entry has left its queue by then, so
  // this may put it back or destroy it.
  using Serve = std::function<uint64_t(Instant now, uint64_t most)>;

  explicit FairQueueEntry(SharePtr domain, Serve on_turn = nullptr)
      : serve(std::move(on_turn)), domain_(std::move(domain)) {}
  FairQueueEntry(const FairQueueEntry&) = delete;
  FairQueueEntry& operator=(const FairQueueEntry&) = delete;
  ~FairQueueEntry() { Withdraw(); }

  const SharePtr& domain() const { return domain_; }
  bool waiting() const { return queue_ != nullptr; }
  void Withdraw();

  Serve serve;
  ListLinks<FairQueueEntry> links;

 private:
  friend class FairQueue;

  SharePtr domain_;
  FairQueue* queue_ = nullptr;
};

struct Share {
  // What the FairQueue of one direction keeps.
  struct Account {
    uint64_t lead = 0;            // How far it is ahead of its siblings, in bytes over weight.
    std::vector<Share*> waiting;  // In a fabric's account, the domains that have entries.
    List<FairQueueEntry, &FairQueueEntry::links> entries;  // Only a domain has any.
  };

  Budget& budget(Direction direction) const {
    return node_budget->directions[static_cast<size_t>(direction)];
  }

  // Only a domain's share may be asked these, as they include its fabric's.
  bool capped() const { return (rate | parent->rate) != 0; }
  void Count(Direction direction, uint64_t bytes) {
    traffic[static_cast<size_t>(direction)].bytes += bytes;
    parent->traffic[static_cast<size_t>(direction)].bytes += bytes;
  }
  void CountReceived(uint64_t bytes) {
    received_bytes += bytes;
    parent->received_bytes += bytes;
  }

  SharePtr parent;  // The share of a domain's fabric. A fabric has no parent.
  // It is the same in every shard's copy of the share.
  std::shared_ptr<ShareBudget> node_budget = std::make_shared<ShareBudget>();
  uint32_t weight = ShareConfig::kDefaultWeight;
  uint64_t rate = 0;  // The cap in bytes a second, or 0 for none.
  ShareTraffic traffic;
  uint64_t received_bytes = 0;
  std::array<Account, kDirections> accounts;
};

}  // namespace weft::gateway
