// Divides what the gateway carries among fabrics and domains, by their weights and rate caps. Each
// shard's table holds their shares and a FairQueue for each direction, and the two pacers apply
// those to pulls.
//
// May use: dataplane/base, dataplane/formats.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "dataplane/gateway/fairness/fair_queue.h"

namespace weft::gateway {

class ShareTable {
 public:
  explicit ShareTable(std::shared_ptr<NodeBudgets> budgets = std::make_shared<NodeBudgets>(),
                      size_t shard = 0)
      : budgets_(std::move(budgets)),
        sent_(Direction::kSent, *budgets_, shard),
        pulled_(Direction::kPulled, *budgets_, shard),
        local_(Direction::kLocal, *budgets_, shard) {}

  void SetLinkRate(uint64_t bytes_per_second);
  void Set(const ShareConfig& config);
  // An empty `domain` means the fabric. What still holds the share goes on under its last settings.
  void Remove(FabricId fabric, const std::string& domain);
  // A share that nobody has set has the default weight and no cap.
  const SharePtr& OfDomain(FabricId fabric, const std::string& domain);
  // Whether a rate limits what any of the fabric's domains sends.
  bool LimitsAnyOf(FabricId fabric) const;
  std::vector<ShareStats> stats() const;

  FairQueue& sent() { return sent_; }
  FairQueue& pulled() { return pulled_; }
  FairQueue& local() { return local_; }
  Instant NextDeadline() const {
    return std::min({sent_.NextDeadline(), pulled_.NextDeadline(), local_.NextDeadline()});
  }

 private:
  struct Fabric {
    SharePtr share;
    std::map<std::string, SharePtr> domains;
  };

  Fabric& OfFabric(FabricId id);

  const std::shared_ptr<NodeBudgets> budgets_;
  FairQueue sent_;
  FairQueue pulled_;
  FairQueue local_;
  bool has_link_rate_ = false;
  std::map<FabricId, Fabric> fabrics_;
};

}  // namespace weft::gateway
