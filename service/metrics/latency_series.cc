#include "service/metrics/latency_series.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <string>

namespace weft::metrics {
namespace {

// Reference: Domains.
constexpr Metric kDuration = {
    "weft_domain_operation_duration_seconds",
    "From the call until the library knows of its success, for at most one operation of "
    "each kind and endpoint every 10 ms. The buckets end at 1 us, 4 us, 16 us and so on up "
    "to 4.2 s.",
    "op transport"};

// Reference: Endpoints.
constexpr Metric kStalled = {
    "weft_endpoint_stalled_seconds",
    "How long a live peer has finished none of the endpoint's operations, for the longest "
    "such wait, from 1 s on. Time in which the program neither polls nor waits does not "
    "count.",
    "receiver"};

constexpr const char* kKindNames[] = {"send", "read", "write", "atomic"};
static_assert(std::size(kKindNames) == Counts::kLatencyKinds);

double InSeconds(uint64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e9; }

Histogram HistogramOf(const Counts& totals, size_t transport, size_t kind) {
  Histogram histogram;
  histogram.sample_sum = InSeconds(totals[Counts::LatencySum(transport, kind)]);
  uint64_t& count = histogram.sample_count;
  for (size_t bucket = 0; bucket < Counts::kLatencyBuckets; ++bucket) {
    count += std::min(totals[Counts::Latency(transport, kind, bucket)],
                      std::numeric_limits<uint64_t>::max() - count);
    const double bound = bucket + 1 < Counts::kLatencyBuckets
                             ? InSeconds(EndpointCounters::LatencyBoundNs(bucket))
                             : std::numeric_limits<double>::infinity();
    histogram.bucket.push_back({.cumulative_count = count, .upper_bound = bound});
  }
  return histogram;
}

// Only ASCII, because one label that is not UTF-8 makes Prometheus drop the whole scrape.
std::string ReceiverOf(const StallReport& report) {
  std::string name;
  for (const std::atomic<char>& shared : report.receiver) {
    const char letter = shared.load(std::memory_order_relaxed);
    if (letter == '\0') break;
    name += letter >= ' ' && letter <= '~' ? letter : '?';
  }
  return name;
}

}  // namespace

void AddLatencySeries(const Counts& totals, const Labels& domain, Exposition& out) {
  for (size_t transport = 0; transport < Counts::kTransports; ++transport) {
    for (size_t kind = 0; kind < Counts::kLatencyKinds; ++kind) {
      Histogram histogram = HistogramOf(totals, transport, kind);
      if (histogram.sample_count == 0) continue;
      out.AddHistogram(
          kDuration, std::move(histogram), domain,
          {{"op", kKindNames[kind]},
           {"transport", std::string(TransportName(static_cast<Transport>(transport)))}});
    }
  }
}

void AddStallSeries(const StallReport& report, const Labels& endpoint, Exposition& out) {
  const uint64_t nanoseconds = report.nanoseconds.Get();
  if (nanoseconds == 0) return;
  out.Add(kStalled, InSeconds(nanoseconds), endpoint, {{"receiver", ReceiverOf(report)}});
}

}  // namespace weft::metrics
