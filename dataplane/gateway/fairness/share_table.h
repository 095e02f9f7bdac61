// The shares of all fabrics and domains, and the queue of each direction.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "dataplane/gateway/fairness/fair_queue.h"

namespace weft::gateway {

class ShareTable {
 public:
  explicit ShareTable(const Instant& now)
      : sent_(Direction::kSent, now),
        pulled_(Direction::kPulled, now),
        local_(Direction::kLocal, now) {}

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
    SharePtr share = std::make_shared<Share>();
    std::map<std::string, SharePtr> domains;
  };

  FairQueue sent_;
  FairQueue pulled_;
  FairQueue local_;
  bool has_link_rate_ = false;
  std::map<FabricId, Fabric> fabrics_;
};

}  // namespace weft::gateway
