#include "dataplane/gateway/fairness/share_table.h"

#include <algorithm>
#include <utility>

namespace weft::gateway {

void ShareTable::SetLinkRate(uint64_t bytes_per_second) {
  has_link_rate_ = bytes_per_second != 0;
  sent_.SetLinkRate(bytes_per_second);
  pulled_.SetLinkRate(bytes_per_second);
}

void ShareTable::Set(const ShareConfig& config) {
  Share& share = config.domain.empty() ? *OfFabric(config.fabric).share
                                       : *OfDomain(config.fabric, config.domain);
  share.weight = std::clamp(config.weight, 1U, ShareConfig::kMaxWeight);
  // Only a new rate forgives debt, since a fabric's owner can cause other updates at will.
  if (std::exchange(share.rate, config.max_bytes_per_second) == config.max_bytes_per_second) return;
  for (FairQueue* queue : {&sent_, &pulled_, &local_}) queue->OnRateChanged(share);
}

void ShareTable::Remove(FabricId fabric, const std::string& domain) {
  budgets_->Remove(fabric, domain.empty() ? std::nullopt : std::optional(domain));
  if (domain.empty()) {
    fabrics_.erase(fabric);
  } else if (const auto found = fabrics_.find(fabric); found != fabrics_.end()) {
    found->second.domains.erase(domain);
  }
}

ShareTable::Fabric& ShareTable::OfFabric(FabricId id) {
  Fabric& fabric = fabrics_[id];
  if (fabric.share == nullptr) {
    fabric.share = std::make_shared<Share>(Share{.node_budget = budgets_->Of(id, std::nullopt)});
  }
  return fabric;
}

const SharePtr& ShareTable::OfDomain(FabricId fabric, const std::string& domain) {
  Fabric& holder = OfFabric(fabric);
  SharePtr& share = holder.domains[domain];
  if (share == nullptr) {
    share = std::make_shared<Share>();
    share->parent = holder.share;
    share->node_budget = budgets_->Of(fabric, domain);
  }
  return share;
}

bool ShareTable::LimitsAnyOf(FabricId fabric) const {
  const auto found = fabrics_.find(fabric);
  if (has_link_rate_ || found == fabrics_.end()) return has_link_rate_;
  return found->second.share->rate != 0 ||
         std::ranges::any_of(found->second.domains,
                             [](const auto& domain) { return domain.second->rate != 0; });
}

std::vector<ShareStats> ShareTable::stats() const {
  std::vector<ShareStats> all;
  for (const auto& [id, fabric] : fabrics_) {
    all.push_back({id, "", fabric.share->traffic, fabric.share->received_bytes});
    for (const auto& [name, domain] : fabric.domains) {
      all.push_back({id, name, domain->traffic, domain->received_bytes});
    }
  }
  return all;
}

}  // namespace weft::gateway
