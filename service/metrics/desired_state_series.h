#pragma once

#include "service/metrics/exposition.h"

namespace weft {
class Reconciler;
}  // namespace weft

namespace weft::metrics {

void AddDesiredStateSeries(const Reconciler& reconciler, Exposition& out);

}  // namespace weft::metrics
