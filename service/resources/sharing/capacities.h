// How much the machine and the process's limits let the gateway have, and which part of that is
// for fabrics to share.
#pragma once

#include <cstdint>

namespace weft {

class SharedResources;

// The machine's memory, or the container's limit if that is lower.
uint64_t UsableMemory();

// How the limit on descriptors is divided. Every use that others can drive has a part of its own,
// so that none can take the descriptors that were promised to a program.
struct DescriptorPlan {
  // Divides the limit as it is now.
  static DescriptorPlan Current();

  uint64_t for_fabrics = 0;
  uint64_t grpc_connections = 0;
  uint64_t unattached_sockets = 0;
  uint64_t passing_requests = 0;  // Each carries up to kMaxPacketFds descriptors.
  // The kernel holds descriptors that were sent and not yet read to the same limit, but apart.
  uint64_t unread_packets = 0;
};

// Sets the capacities that follow from the process's limits.
void SetProcessCapacities(SharedResources& shared);

}  // namespace weft
