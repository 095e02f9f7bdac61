#pragma once

#include "dataplane/gateway/node/node_types.h"
#include "dataplane/link/rdma/device.h"
#include "service/metrics/exposition.h"

namespace weft::metrics {

// Adds weft_link_*, weft_peer_* and weft_poller_*.
void AddDataplaneSeries(const NodeStats& stats, Exposition& out);
void AddRailSeries(const RdmaDevices& devices, Exposition& out);

}  // namespace weft::metrics
