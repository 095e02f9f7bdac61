#pragma once

#include "service/metrics/exposition.h"

namespace weft::resources {
class SetAsideRegions;
}  // namespace weft::resources

namespace weft::metrics {

void AddStorageSeries(const resources::SetAsideRegions& set_aside, Exposition& out);

}  // namespace weft::metrics
