#include "service/metrics/share_series.h"

#include <map>
#include <string>
#include <utility>

namespace weft::metrics {
namespace {

constexpr std::pair<const char*, uint64_t Usage::*> kResources[] = {
    {"endpoints", &Usage::endpoints},
    {"registered_bytes", &Usage::registered_bytes},
    {"channel_bytes", &Usage::channel_bytes},
    {"unexpected_bytes", &Usage::unexpected_bytes},
    {"transfers", &Usage::transfers}};
// The names are in the order of Direction's values.
constexpr const char* kDirectionNames[kDirections] = {"sent", "pulled", "local"};

struct ScopeMetrics {
  struct {
    Metric used;
    Metric quota;
  } quotas[std::size(kResources)];
  Metric used_ratio;
  Metric regions;
  Metric weight;
  Metric rate_quota;
  Metric carried;
  Metric throttled;
};

// Reference: Fabrics' shares. Every series here has the label `fabric`. A quota has series only if
// it is set, and throttling only if there is a cap. `resource` is `endpoints`, `registered_bytes`,
// `channel_bytes`, `unexpected_bytes` or `transfers`, and `direction` is `sent`, `pulled`,
// `local` or, for the carried bytes of messages that arrive unasked, `received`.
constexpr ScopeMetrics kShareOfFabric = {
    .quotas =
        {{{"weft_fabric_endpoints", "Endpoints in the fabric."},
          {"weft_fabric_endpoints_quota", "The most endpoints that the fabric may have."}},
         {{"weft_fabric_registered_bytes", "The size of the fabric's regions."},
          {"weft_fabric_registered_quota_bytes", "The most memory that the fabric may register."}},
         {{"weft_fabric_channel_bytes", "The size of the fabric's rings and pairs."},
          {"weft_fabric_channel_quota_bytes", "The most channel memory that the fabric may have."}},
         {{"weft_fabric_unexpected_granted_bytes",
           "The unexpected payload that the fabric's open endpoints may keep."},
          {"weft_fabric_unexpected_quota_bytes",
           "The most unexpected payload that the fabric may be granted."}},
         {{"weft_fabric_transfers", "The fabric's running transfers."},
          {"weft_fabric_transfers_quota", "The most transfers that the fabric may run."}}},
    .used_ratio = {"weft_fabric_quota_used_ratio",
                   "The part of each of the fabric's quotas that is in use.", "resource"},
    .regions = {"weft_fabric_regions", "Regions in the fabric."},
    .weight = {"weft_fabric_weight", "The fabric's weight."},
    .rate_quota = {"weft_fabric_rate_quota_bytes_per_second", "The fabric's rate cap."},
    .carried = {"weft_fabric_carried_bytes_total", "Bytes that the gateway carried for the fabric.",
                "direction"},
    .throttled = {"weft_fabric_throttled_seconds_total",
                  "Time for which the fabric's own rate cap held its traffic back.", "direction"}};

// Reference: Domains' shares. Every series here has the labels `fabric` and `domain`. They mirror
// those of fabrics. Domains that are summed as `_other` have none.
constexpr ScopeMetrics kShareOfDomain = {
    .quotas =
        {{{"weft_domain_endpoints", "Endpoints in the domain."},
          {"weft_domain_endpoints_quota", "The most endpoints that the domain may have."}},
         {{"weft_domain_registered_bytes", "The size of the domain's regions."},
          {"weft_domain_registered_quota_bytes", "The most memory that the domain may register."}},
         {{"weft_domain_channel_bytes", "The size of the domain's rings and pairs."},
          {"weft_domain_channel_quota_bytes", "The most channel memory that the domain may have."}},
         {{"weft_domain_unexpected_granted_bytes",
           "The unexpected payload that the domain's open endpoints may keep."},
          {"weft_domain_unexpected_quota_bytes",
           "The most unexpected payload that the domain may be granted."}},
         {{"weft_domain_transfers", "The domain's running transfers."},
          {"weft_domain_transfers_quota", "The most transfers that the domain may run."}}},
    .used_ratio = {"weft_domain_quota_used_ratio",
                   "The part of each of the domain's quotas that is in use.", "resource"},
    .regions = {"weft_domain_regions", "Regions in the domain."},
    .weight = {"weft_domain_weight", "The domain's weight."},
    .rate_quota = {"weft_domain_rate_quota_bytes_per_second", "The domain's rate cap."},
    .carried = {"weft_domain_carried_bytes_total", "Bytes that the gateway carried for the domain.",
                "direction"},
    .throttled = {"weft_domain_throttled_seconds_total",
                  "Time for which the domain's own rate cap held its traffic back.", "direction"}};

void AddScope(const ScopeMetrics& metrics, const QuotaUsage& usage, const ShareStats& share,
              const Labels& labels, Exposition& out) {
  for (size_t i = 0; i < std::size(kResources); ++i) {
    const auto [resource, figure] = kResources[i];
    const auto used = static_cast<double>(usage.used.*figure);
    const auto quota = static_cast<double>(usage.quota.*figure);
    out.Add(metrics.quotas[i].used, used, labels);
    if (quota == 0) continue;
    out.Add(metrics.quotas[i].quota, quota, labels);
    out.Add(metrics.used_ratio, used / quota, labels, {{"resource", resource}});
  }
  out.Add(metrics.regions, usage.used.regions, labels);
  out.Add(metrics.weight, usage.weight, labels);
  const bool capped = usage.max_bytes_per_second != 0;
  if (capped) out.Add(metrics.rate_quota, usage.max_bytes_per_second, labels);
  const ShareTraffic& traffic = share.traffic;
  out.Add(metrics.carried, share.received_bytes, labels, {{"direction", "received"}});
  for (size_t i = 0; i < kDirections; ++i) {
    const Label direction = {"direction", kDirectionNames[i]};
    out.Add(metrics.carried, traffic[i].bytes, labels, {direction});
    if (!capped) continue;
    out.Add(metrics.throttled, std::chrono::duration<double>(traffic[i].throttled).count(), labels,
            {direction});
  }
}

}  // namespace

void AddShareSeries(const std::vector<FabricUsage>& fabrics,
                    const std::vector<DomainUsage>& domains, const NodeStats& stats,
                    Exposition& out) {
  std::map<std::pair<FabricId, std::string>, ShareStats> traffic;
  for (const ShareStats& share : stats.shares) traffic[{share.fabric, share.domain}] = share;
  std::map<std::string, FabricId> ids;
  for (const FabricUsage& fabric : fabrics) {
    ids[fabric.fabric] = fabric.id;
    AddScope(kShareOfFabric, fabric.usage, traffic[{fabric.id, ""}], {{"fabric", fabric.fabric}},
             out);
  }
  for (const DomainUsage& domain : domains) {
    AddScope(kShareOfDomain, domain.usage, traffic[{ids[domain.fabric], domain.domain}],
             {{"fabric", domain.fabric}, {"domain", domain.domain}}, out);
  }
}

}  // namespace weft::metrics
