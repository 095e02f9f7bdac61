#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "dataplane/gateway/node/node_types.h"
#include "service/metrics/endpoint_ledger.h"
#include "service/metrics/exposition.h"
#include "service/resources/sharing/shared_resources.h"

namespace weft::metrics {

// Adds weft_endpoint_* and weft_domain_*. The endpoints and domains that have series of their own
// are shared among the fabrics. The other endpoints count only in their domains, and a fabric's
// other domains count as one. For one scrape at a time.
class TenantSeries {
 public:
  explicit TenantSeries(SharedResources& shared) : shared_(shared) {}

  // Returns the domains that have series of their own.
  std::vector<DomainUsage> Add(EndpointLedger::Snapshot snapshot,
                               const std::vector<FabricUsage>& fabrics,
                               const std::vector<DomainUsage>& domains, const NodeStats& stats,
                               Exposition& out);

 private:
  struct Totals {
    Counts counts;
    uint64_t failed_transfers = 0;
  };

  static void AddDomain(const DomainName& name, const Totals& totals, Exposition& out);

  SharedResources& shared_;
  // The sums rise by what each domain did since the last scrape, so that they do not jump when a
  // domain gains or loses its own series.
  std::map<DomainName, Totals> last_totals_;
  std::map<std::string, Totals> others_;  // The key is the fabric.
};

}  // namespace weft::metrics
