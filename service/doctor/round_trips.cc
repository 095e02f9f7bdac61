#include "service/doctor/round_trips.h"

#include <algorithm>
#include <set>

#include "dataplane/base/waiting.h"
#include "dataplane/gateway/node.h"

namespace weft {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

// This gives a minute's 99th percentile six samples to stand on, at ten small datagrams a second.
constexpr Duration kSampleInterval = milliseconds(100);
// While no sample ends, the poller is woken less often.
constexpr Duration kIdleInterval = seconds(1);
constexpr Duration kRecentTime = seconds(5);
constexpr Duration kForgetInterval = seconds(60);

}  // namespace

RoundTrips::RoundTrips(Node& node, const resources::Lookup& lookup) : node_(node), lookup_(lookup) {
  job_.Post(kNodeTenant, JobKind::kQuick, [this] { Run(stopping_.get_token()); });
}

void RoundTrips::Run(const std::stop_token& stop) {
  Instant idle_from;
  Instant next_forgetting = Now() + kForgetInterval;
  while (!stop.stop_requested()) {
    const std::vector<RoundTripSample> samples = node_.SampleRoundTrips();
    const Instant now = Now();
    for (const RoundTripSample& sample : samples) Add(now, sample);
    if (!samples.empty()) idle_from = now + kRecentTime;
    if (now >= next_forgetting) {
      ForgetDeletedDomains();
      next_forgetting = now + kForgetInterval;
    }
    SleepFor(now < idle_from ? kSampleInterval : kIdleInterval, stop);
  }
}

void RoundTrips::Add(Instant now, const RoundTripSample& sample) {
  size_t bucket = 0;
  while (bucket + 1 < Histogram::kBuckets && sample.time > Histogram::Bound(bucket)) ++bucket;
  // A slow sample also stands for those that it kept from starting, or slow times would count less.
  const int64_t weight = 1 + sample.time / kSampleInterval;
  const std::lock_guard lock(mutex_);
  Record& record = records_[{sample.fabric, sample.domain}];
  record.histogram.counts[bucket] += weight;
  record.histogram.sum += weight * sample.time;
  std::erase_if(record.recent, [&](const auto& entry) { return entry.first < now; });
  // The next sample may take as long again, and this one must speak for the domain until then.
  record.recent.emplace_back(now + std::max(kRecentTime, 2 * sample.time), sample);
}

void RoundTrips::ForgetDeletedDomains() {
  std::map<std::string, FabricId> ids;
  for (const FabricUsage& fabric : lookup_.ListFabricUsage()) ids[fabric.fabric] = fabric.id;
  std::set<Domain> existing;
  for (const DomainUsage& domain : lookup_.ListDomainUsage()) {
    existing.emplace(ids[domain.fabric], domain.domain);
  }
  const std::lock_guard lock(mutex_);
  std::erase_if(records_, [&](const auto& entry) { return !existing.contains(entry.first); });
}

std::map<RoundTrips::Domain, RoundTrips::Histogram> RoundTrips::histograms() const {
  const std::lock_guard lock(mutex_);
  std::map<Domain, Histogram> all;
  for (const auto& [domain, record] : records_) all[domain] = record.histogram;
  return all;
}

std::map<RoundTrips::Domain, std::vector<RoundTripSample>> RoundTrips::recent() const {
  const Instant now = Now();
  const std::lock_guard lock(mutex_);
  std::map<Domain, std::vector<RoundTripSample>> all;
  for (const auto& [domain, record] : records_) {
    for (const auto& [expiry, sample] : record.recent) {
      if (now <= expiry) all[domain].push_back(sample);
    }
  }
  return all;
}

}  // namespace weft
