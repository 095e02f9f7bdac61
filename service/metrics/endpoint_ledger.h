#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "dataplane/formats/endpoint_counters.h"
#include "service/resources/model/resource_types.h"

namespace weft::metrics {

// A private copy of an endpoint's rising counters, or a sum of such copies.
class Counts {
 public:
  static constexpr size_t kTransports = 4;
  static constexpr size_t kOperations = kOperationCount;

  static constexpr size_t Bytes(size_t transport, size_t op) {
    return 2 * (transport * kOperations + op);
  }
  static constexpr size_t Operations(size_t transport, size_t op) {
    return Bytes(transport, op) + 1;
  }
  static constexpr size_t Errors(size_t code) { return kFirstError + code; }
  static constexpr size_t kFirstError = 2 * kTransports * kOperations;
  static constexpr size_t kQueueFull = kFirstError + kErrorCodeCount;
  static constexpr size_t kStalledOnPeer = kQueueFull + 1;
  static constexpr size_t kUnexpected = kStalledOnPeer + 1;

  static constexpr size_t kLatencyKinds = EndpointCounters::kLatencyKinds;
  static constexpr size_t kLatencyBuckets = EndpointCounters::kLatencyBuckets;
  // Each histogram is its buckets, which are not cumulative, and then their sum in nanoseconds.
  static constexpr size_t Latency(size_t transport, size_t kind, size_t bucket) {
    return kFirstLatency + (transport * kLatencyKinds + kind) * (kLatencyBuckets + 1) + bucket;
  }
  static constexpr size_t LatencySum(size_t transport, size_t kind) {
    return Latency(transport, kind, kLatencyBuckets);
  }

  static Counts Read(const EndpointCounters& page);

  uint64_t operator[](size_t index) const { return values_[index]; }

  // Saturates, so that no sum ever falls.
  void Add(size_t index, uint64_t amount);
  void Add(const Counts& other);
  // Raises each value to that in `latest`, and returns by how much each rose.
  Counts RaiseTo(const Counts& latest);

 private:
  static constexpr size_t kFirstLatency = kUnexpected + 1;
  static constexpr size_t kHistograms = kTransports * kLatencyKinds;
  static constexpr size_t kValues = kFirstLatency + kHistograms * (kLatencyBuckets + 1);

  std::array<uint64_t, kValues> values_{};
};

// This is the fabric's id and the domain's.
using DomainName = std::pair<std::string, std::string>;

// Turns counter pages, which tenants write as they like and which vanish with their programs, into
// counts that never fall. Thread-safe, for one scrape at a time.
class EndpointLedger {
 public:
  struct Endpoint {
    ShortName name;
    Counts counts;
    // This is null for a provisioned endpoint that nobody has open.
    const EndpointInfo* open = nullptr;
    PodName pod;  // If nobody has it open, this is the pod of its last program.
  };
  struct Snapshot {
    std::vector<Endpoint> endpoints;  // The open ones come first.
    std::map<DomainName, Counts> domains;
  };

  // Notes that an earlier gateway process has already counted what the endpoint's page holds.
  void OnResuming(const EndpointInfo& endpoint);
  void OnClosed(const EndpointInfo& endpoint);

  // Call BeginScrape, then list what exists, then FinishScrape. The ledger forgets what is not
  // listed, and leaves out what closed in between. The result points into `open`.
  void BeginScrape();
  Snapshot FinishScrape(const std::vector<EndpointInfo>& open,
                        const std::vector<ShortName>& provisioned,
                        const std::vector<DomainUsage>& domains);

 private:
  // What a provisioned endpoint has done since it last changed pods.
  struct History {
    PodName pod;
    Counts counts;
  };

  // Adds what is new on the page to the domain's totals. Requires mutex_.
  const Counts& Observe(const EndpointInfo& endpoint);

  std::mutex mutex_;
  std::map<EndpointId, Counts> seen_;
  // This holds provisioned endpoints, by "F/D/E".
  std::map<std::string, History> earlier_openings_;
  std::map<DomainName, Counts> domains_;
  bool scraping_ = false;
  std::map<EndpointId, ShortName> closed_while_scraping_;
};

}  // namespace weft::metrics
