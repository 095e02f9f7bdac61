#pragma once

#include "service/metrics/exposition.h"
#include "service/resources/sharing/shared_resources.h"

namespace weft::metrics {

// Adds what each fabric holds of each shared resource, and what it has been refused.
void AddSharedResourceSeries(SharedResources& shared, Exposition& out);

}  // namespace weft::metrics
