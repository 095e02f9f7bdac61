// The node's RDMA devices as an operator sees them: those in use, and those that are not.
#pragma once

#include <string>
#include <vector>

#include "dataplane/link/rdma/device.h"

namespace weft::devices {

struct NodeDevice {
  std::string name;
  std::string sysfs_path;
  const RdmaDevice* open = nullptr;  // Null if the gateway does not hold it open.
  std::string unused_reason;         // Empty if it is in use.
  bool left_out = false;             // Unused by choice, not for a fault.

  bool in_use() const { return unused_reason.empty(); }
};

// In the natural order of their names. `discovery` must outlive the result.
std::vector<NodeDevice> ListNodeDevices(const Discovery& discovery);

}  // namespace weft::devices
