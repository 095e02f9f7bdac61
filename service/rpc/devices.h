#pragma once

#include <string>
#include <vector>

#include "weft/v1/resources.pb.h"

namespace weft::rpc {

// The RDMA devices under `directory`, which is laid out like /sys/class/infiniband, in order of
// name. A missing directory means none, and an unreadable file costs only its own field.
std::vector<v1::Device> ListDevices(const std::string& directory);

}  // namespace weft::rpc
