#pragma once

#include "dataplane/poller/poller_types.h"
#include "service/metrics/exposition.h"

namespace weft::metrics {

// Adds weft_link_*, weft_peer_* and weft_poller_*.
void AddDataplaneSeries(const PollerStats& poller, Exposition& out);

}  // namespace weft::metrics
