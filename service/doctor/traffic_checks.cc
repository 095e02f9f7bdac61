#include "service/doctor/traffic_checks.h"

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "dataplane/base/waiting.h"
#include "dataplane/gateway/node.h"
#include "service/text/quantity.h"

namespace weft::doctor {
namespace {

using absl::StrCat;

// Fewer samples than this may all have met one hiccup of the scheduler, unless they took so long
// that there was no time for more.
constexpr size_t kLeastSamples = 3;
constexpr Duration kLongerThanHiccups = std::chrono::seconds(1);
constexpr size_t kMostSlowDomains = 10;
// This spans several of the long round trips, so that a window's worth of bytes misleads nobody.
constexpr Duration kWatchTime = std::chrono::milliseconds(500);
// A domain is named if it moves at least this part of the bytes, and enough to fill a slow link.
constexpr double kLeastPart = 0.2;
constexpr double kLeastBytesPerSecond = 8 * kKiB;

// The bytes that each domain has sent to and received from other nodes.
std::map<RoundTrips::Domain, uint64_t> BytesOnLink(Node& node) {
  std::map<RoundTrips::Domain, uint64_t> bytes;
  for (const ShareStats& share : node.GetStats().shares) {
    if (share.domain.empty()) continue;
    bytes[{share.fabric, share.domain}] =
        share.traffic[static_cast<size_t>(Direction::kSent)].bytes +
        share.traffic[static_cast<size_t>(Direction::kPulled)].bytes + share.received_bytes;
  }
  return bytes;
}

}  // namespace

TrafficChecks::TrafficChecks(Node& node, const resources::Lookup& lookup,
                             const std::string& only_fabric)
    : node_(node) {
  for (const FabricUsage& fabric : lookup.ListFabricUsage()) {
    if (only_fabric.empty() || fabric.fabric == only_fabric) {
      visible_fabrics_[fabric.id] = fabric.fabric;
    }
  }
}

void TrafficChecks::CheckRoundTrips(const RoundTrips& round_trips, Findings& out) {
  std::multimap<Duration, Finding, std::greater<>> by_median;
  for (auto& [domain, samples] : round_trips.recent()) {
    const auto fabric = visible_fabrics_.find(domain.first);
    if (fabric == visible_fabrics_.end()) continue;
    std::ranges::sort(samples, {}, &RoundTripSample::time);
    const Duration median = samples[samples.size() / 2].time;
    if (samples.size() < kLeastSamples && median < kLongerThanHiccups) continue;
    const RoundTripSample& longest = samples.back();
    by_median.emplace(
        median,
        Finding{"round-trips", StrCat(fabric->second, "/", domain.second), CheckOutcome::kOk,
                StrCat("its round trips take ", text::FormatApproximateDuration(median),
                       ", and up to ", text::FormatApproximateDuration(longest.time),
                       " with gateway ", longest.peer.ToString())});
  }
  if (by_median.empty()) return;
  if (by_median.begin()->first < kLongRoundTrip) return out.push_back(by_median.begin()->second);
  size_t reported = 0;
  for (auto& [median, finding] : by_median) {
    if (median < kLongRoundTrip || reported++ == kMostSlowDomains) break;
    Explain(finding);
    out.push_back(std::move(finding));
  }
}

void TrafficChecks::Explain(Finding& finding) {
  if (!busiest_) busiest_ = NameBusiestDomains();
  finding.verdict = CheckOutcome::kWarning;
  if (busiest_->empty()) {
    absl::StrAppend(&finding.detail, ", though no domain here moves much");
    finding.fix =
        "unless the nodes are that far apart, run doctor on the peer, and look for other traffic "
        "on the path and for a lack of CPU";
    return;
  }
  absl::StrAppend(&finding.detail, ", while the link is filled by ", *busiest_);
  finding.fix =
      "cap whoever fills it with max_bytes_per_second, or see that the gateways' --link-rate is "
      "just below the path's. A domain also waits for a cap of its own";
}

std::string TrafficChecks::NameBusiestDomains() {
  const Instant start = Now();
  std::map<RoundTrips::Domain, uint64_t> before = BytesOnLink(node_);
  SleepFor(kWatchTime);
  const std::map<RoundTrips::Domain, uint64_t> after = BytesOnLink(node_);
  const double seconds = std::chrono::duration<double>(Now() - start).count();

  std::map<std::string, double> rates;
  double total = 0;
  for (const auto& [domain, bytes] : after) {
    const double rate = static_cast<double>(bytes - std::min(bytes, before[domain])) / seconds;
    const auto fabric = visible_fabrics_.find(domain.first);
    rates[fabric == visible_fabrics_.end() ? "other fabrics"
                                           : StrCat(fabric->second, "/", domain.second)] += rate;
    total += rate;
  }
  std::multimap<double, std::string, std::greater<>> by_rate;
  for (const auto& [name, rate] : rates) by_rate.emplace(rate, name);
  std::vector<std::string> named;
  for (const auto& [rate, name] : by_rate) {
    if (rate < kLeastBytesPerSecond || (!named.empty() && rate < kLeastPart * total)) break;
    named.push_back(StrCat(name, " (", text::FormatApproximateSize(rate), "/s, ",
                           static_cast<int>(100 * rate / total), "% of this node's traffic)"));
  }
  return absl::StrJoin(named, " and ");
}

}  // namespace weft::doctor
