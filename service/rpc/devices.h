#pragma once

#include "service/devices/inventory.h"
#include "weft/v1/resources.pb.h"

namespace weft::rpc {

// What discovery found, and what the kernel says now. An unreadable file costs only its own field.
v1::Device DescribeDevice(const devices::NodeDevice& device);

}  // namespace weft::rpc
