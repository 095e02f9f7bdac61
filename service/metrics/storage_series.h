#pragma once

#include "service/metrics/exposition.h"

namespace weft {
class Storage;
}  // namespace weft

namespace weft::metrics {

void AddStorageSeries(const Storage& storage, Exposition& out);

}  // namespace weft::metrics
