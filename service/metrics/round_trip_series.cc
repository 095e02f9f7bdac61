#include "service/metrics/round_trip_series.h"

#include <chrono>
#include <limits>
#include <map>
#include <string>

namespace weft::metrics {
namespace {

// Reference: Domains' shares.
constexpr Metric kDomainRoundTrip = {
    "weft_domain_round_trip_seconds",
    "The round trip of the domain's messages to other nodes, with their waits in the gateway's "
    "queues and in the network. The gateway samples it ten times a second while the domain "
    "sends. The buckets end at 32 us, 64 us and so on up to 4.2 s."};

Histogram ToPrometheus(const RoundTrips::Histogram& samples) {
  using Seconds = std::chrono::duration<double>;
  Histogram histogram;
  histogram.sample_sum = Seconds(samples.sum).count();
  for (size_t bucket = 0; bucket < samples.counts.size(); ++bucket) {
    histogram.sample_count += samples.counts[bucket];
    const double bound = bucket + 1 < samples.counts.size()
                             ? Seconds(RoundTrips::Histogram::Bound(bucket)).count()
                             : std::numeric_limits<double>::infinity();
    histogram.bucket.push_back({.cumulative_count = histogram.sample_count, .upper_bound = bound});
  }
  return histogram;
}

}  // namespace

void AddRoundTripSeries(const std::vector<FabricUsage>& fabrics,
                        const std::vector<DomainUsage>& domains, const RoundTrips& round_trips,
                        Exposition& out) {
  const std::map<RoundTrips::Domain, RoundTrips::Histogram> all = round_trips.histograms();
  std::map<std::string, FabricId> ids;
  for (const FabricUsage& fabric : fabrics) ids[fabric.fabric] = fabric.id;
  for (const DomainUsage& domain : domains) {
    const auto found = all.find({ids[domain.fabric], domain.domain});
    if (found == all.end()) continue;
    out.AddHistogram(kDomainRoundTrip, ToPrometheus(found->second),
                     {{"fabric", domain.fabric}, {"domain", domain.domain}}, {});
  }
}

}  // namespace weft::metrics
