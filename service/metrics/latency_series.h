#pragma once

#include "dataplane/formats/stall_report.h"
#include "service/metrics/endpoint_ledger.h"
#include "service/metrics/exposition.h"

namespace weft::metrics {

// Adds weft_domain_operation_duration_seconds from a domain's totals.
void AddLatencySeries(const Counts& totals, const Labels& domain, Exposition& out);

// Adds weft_endpoint_stalled_seconds, if the endpoint's library reports a stall.
void AddStallSeries(const StallReport& report, const Labels& endpoint, Exposition& out);

}  // namespace weft::metrics
