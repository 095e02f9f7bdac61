// Describes the node's hardware as an operator sees it: its IP addresses, and its RDMA devices
// whether or not they are in use.
//
// May use: dataplane/base, dataplane/link/rdma.
#pragma once

#include <string>
#include <vector>

#include "dataplane/link/rdma/device.h"

namespace weft::devices {

struct NodeDevice {
  std::string name;
  std::string sysfs_path;
  const RdmaDevice* open = nullptr;  // This is null if the gateway does not hold the device open.
  std::string unused_reason;         // This is empty if the device is in use.
  bool left_out = false;             // The device is unused by choice, not for a fault.

  bool in_use() const { return unused_reason.empty(); }
};

// Lists the devices in the natural order of their names. `discovery` must outlive the result.
std::vector<NodeDevice> ListNodeDevices(const Discovery& discovery);

}  // namespace weft::devices
