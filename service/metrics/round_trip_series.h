#pragma once

#include <vector>

#include "service/doctor/round_trips.h"
#include "service/metrics/exposition.h"
#include "service/resources/model/resource_types.h"

namespace weft::metrics {

// Adds weft_domain_round_trip_seconds for those of `domains` that have had a sample.
void AddRoundTripSeries(const std::vector<FabricUsage>& fabrics,
                        const std::vector<DomainUsage>& domains, const RoundTrips& round_trips,
                        Exposition& out);

}  // namespace weft::metrics
