#include "service/metrics/endpoint_ledger.h"

#include <algorithm>
#include <limits>

#include "dataplane/formats/uplink_layout.h"

namespace weft::metrics {

static_assert(Counts::kTransports <= EndpointCounters::kTransportSlots);
static_assert(Counts::kOperations <= EndpointCounters::kOperationSlots);

Counts Counts::Read(const EndpointCounters& page) {
  Counts counts;
  for (size_t transport = 0; transport < kTransports; ++transport) {
    for (size_t op = 0; op < kOperations; ++op) {
      counts.values_[Bytes(transport, op)] = page.traffic[transport][op].bytes.Get();
      counts.values_[Operations(transport, op)] = page.traffic[transport][op].operations.Get();
    }
    for (size_t kind = 0; kind < kLatencyKinds; ++kind) {
      const EndpointCounters::Latency& latency = page.latency[transport][kind];
      for (size_t bucket = 0; bucket < kLatencyBuckets; ++bucket) {
        counts.values_[Latency(transport, kind, bucket)] = latency.buckets[bucket].Get();
      }
      counts.values_[LatencySum(transport, kind)] = latency.sum_ns.Get();
    }
  }
  for (size_t code = 1; code < kErrorCodeCount; ++code) {
    counts.values_[Errors(code)] = page.errors[code].Get();
  }
  counts.values_[kQueueFull] = page.refused_queue_full.Get();
  counts.values_[kStalledOnPeer] = page.stalled_on_peer.Get();
  counts.values_[kUnexpected] = page.unexpected_total.Get();
  return counts;
}

void Counts::Add(size_t index, uint64_t amount) {
  values_[index] += std::min(amount, std::numeric_limits<uint64_t>::max() - values_[index]);
}

void Counts::Add(const Counts& other) {
  for (size_t index = 0; index < values_.size(); ++index) Add(index, other[index]);
}

Counts Counts::RaiseTo(const Counts& latest) {
  Counts rise;
  for (size_t index = 0; index < values_.size(); ++index) {
    if (latest[index] <= values_[index]) continue;
    rise.values_[index] = latest[index] - std::exchange(values_[index], latest[index]);
  }
  return rise;
}

void EndpointLedger::OnResuming(const EndpointInfo& endpoint) {
  const Counts history = Counts::Read(UplinkLayout(*endpoint.uplink).counters());
  const std::lock_guard lock(mutex_);
  seen_.try_emplace(endpoint.id, history);
}

void EndpointLedger::OnClosed(const EndpointInfo& endpoint) {
  const std::lock_guard lock(mutex_);
  if (endpoint.uplink != nullptr) {
    const Counts& last = Observe(endpoint);
    if (!endpoint.ephemeral) {
      History& history = earlier_openings_[endpoint.name.ToString()];
      if (history.pod != endpoint.pod) history = {.pod = endpoint.pod};
      history.counts.Add(last);
    }
  }
  seen_.erase(endpoint.id);
  if (scraping_) closed_while_scraping_[endpoint.id] = endpoint.name;
}

void EndpointLedger::BeginScrape() {
  const std::lock_guard lock(mutex_);
  scraping_ = true;
}

EndpointLedger::Snapshot EndpointLedger::FinishScrape(const std::vector<EndpointInfo>& open,
                                                      const std::vector<ShortName>& provisioned,
                                                      const std::vector<DomainUsage>& domains) {
  std::map<std::string, const ShortName*> idle;
  for (const ShortName& name : provisioned) idle.emplace(name.ToString(), &name);
  Snapshot snapshot;
  snapshot.endpoints.reserve(open.size());

  const std::lock_guard lock(mutex_);
  // These resources may have been made after the lists were, so their absence proves nothing.
  std::set<std::string> recent_endpoints;
  std::set<DomainName> recent_domains;
  for (const auto& [id, name] : closed_while_scraping_) {
    recent_endpoints.insert(name.ToString());
    recent_domains.emplace(name.fabric, name.domain);
  }
  std::erase_if(earlier_openings_, [&](const auto& entry) {
    return !idle.contains(entry.first) && !recent_endpoints.contains(entry.first);
  });

  for (const EndpointInfo& endpoint : open) {
    if (closed_while_scraping_.contains(endpoint.id)) continue;
    Counts counts = Observe(endpoint);
    recent_domains.emplace(endpoint.name.fabric, endpoint.name.domain);
    const std::string name = endpoint.name.ToString();
    idle.erase(name);
    const auto earlier = earlier_openings_.find(name);
    if (!endpoint.ephemeral && earlier != earlier_openings_.end() &&
        earlier->second.pod == endpoint.pod) {
      counts.Add(earlier->second.counts);
    }
    snapshot.endpoints.push_back({endpoint.name, counts, &endpoint, endpoint.pod});
  }
  for (const auto& [name, history] : earlier_openings_) {
    if (const auto found = idle.find(name); found != idle.end()) {
      snapshot.endpoints.push_back({*found->second, history.counts, nullptr, history.pod});
    }
  }

  for (const DomainUsage& domain : domains) {
    const DomainName name(domain.fabric, domain.domain);
    snapshot.domains[name] = domains_[name];
  }
  std::erase_if(domains_, [&](const auto& entry) {
    return !snapshot.domains.contains(entry.first) && !recent_domains.contains(entry.first);
  });
  scraping_ = false;
  closed_while_scraping_.clear();
  return snapshot;
}

const Counts& EndpointLedger::Observe(const EndpointInfo& endpoint) {
  Counts& seen = seen_[endpoint.id];
  const Counts rise = seen.RaiseTo(Counts::Read(UplinkLayout(*endpoint.uplink).counters()));
  domains_[{endpoint.name.fabric, endpoint.name.domain}].Add(rise);
  return seen;
}

}  // namespace weft::metrics
