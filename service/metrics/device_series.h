#pragma once

#include "dataplane/link/rdma/device.h"
#include "service/metrics/exposition.h"

namespace weft::metrics {

// Adds weft_device_*, reading the kernel's counters now.
void AddDeviceSeries(const Discovery& discovery, Exposition& out);

}  // namespace weft::metrics
