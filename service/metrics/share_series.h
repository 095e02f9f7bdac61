#pragma once

#include <vector>

#include "dataplane/gateway/node/node_types.h"
#include "service/metrics/exposition.h"
#include "service/resources/model/resource_types.h"

namespace weft::metrics {

// Adds the use, quotas, weight and carried traffic of each fabric and each domain.
void AddShareSeries(const std::vector<FabricUsage>& fabrics,
                    const std::vector<DomainUsage>& domains, const NodeStats& stats,
                    Exposition& out);

}  // namespace weft::metrics
