// Has the node sample the round trips of its domains, and keeps them for the metrics and the
// doctor.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <mutex>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "dataplane/base/job_group.h"
#include "dataplane/gateway/node/node_types.h"
#include "service/resources/catalog/lookup.h"

namespace weft {

class Node;

// Thread-safe.
class RoundTrips {
 public:
  using Domain = std::pair<FabricId, std::string>;

  struct Histogram {
    // Bucket i ends at 32 us * 2^i, which it includes. The last has no end.
    static constexpr size_t kBuckets = 19;
    static constexpr Duration Bound(size_t bucket) {
      return std::chrono::microseconds(int64_t{32} << bucket);
    }

    std::array<uint64_t, kBuckets> counts{};  // Each counts only its own span.
    Duration sum{};
  };

  // Both must outlive it.
  RoundTrips(Node& node, const resources::Lookup& lookup);
  ~RoundTrips() { stopping_.request_stop(); }

  // All samples since this process began.
  std::map<Domain, Histogram> histograms() const;
  // The samples of the last few seconds.
  std::map<Domain, std::vector<RoundTripSample>> recent() const;

 private:
  struct Record {
    Histogram histogram;
    std::vector<std::pair<Instant, RoundTripSample>> recent;  // Each with its expiry.
  };

  void Run(const std::stop_token& stop);
  void Add(Instant now, const RoundTripSample& sample);
  void ForgetDeletedDomains();

  Node& node_;
  const resources::Lookup& lookup_;
  mutable std::mutex mutex_;
  std::map<Domain, Record> records_;
  std::stop_source stopping_;
  JobGroup job_;  // This comes last, so that the job has ended before the rest is destroyed.
};

}  // namespace weft
