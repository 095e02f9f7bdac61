#pragma once

#include "service/devices/inventory.h"
#include "weft/v1/resources.pb.h"

namespace weft::rpc {

// Joins what discovery found with what the kernel says now. An unreadable file costs only its
// field.
v1::Device DescribeDevice(const devices::NodeDevice& device);

}  // namespace weft::rpc
