#pragma once

#include <vector>

#include "dataplane/poller/poller_types.h"
#include "service/metrics/endpoint_ledger.h"
#include "service/metrics/exposition.h"

namespace weft::metrics {

// Adds weft_endpoint_* and weft_domain_*.
void AddTenantSeries(EndpointLedger::Snapshot snapshot, const std::vector<DomainUsage>& domains,
                     const PollerStats& poller, Exposition& out);

}  // namespace weft::metrics
