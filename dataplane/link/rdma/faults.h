// What a failed work request means, and what to do about it.
#pragma once

#include <cstdint>
#include <string_view>

#include "dataplane/link/rdma/device.h"
#include "weft/status.h"

namespace weft {

enum class WorkFault : uint8_t {
  kQueuePairFailed,  // Rebuild it. Whether the request took effect is unknown.
  kLocalBug,         // Never retry, and ask the device whether the queue pair survived.
  kBadRemoteKey,     // Only that transfer fails.
  kPeerNotReady,     // It had no effect: pause, then post it again.
  kPathLost,         // That queue pair of the peer is out of reach. The effect is unknown.
  kPeerBroken,       // The peer cannot work with us.
};

// A failed work request, as the device reported it.
struct WorkError {
  uint32_t status = 0;  // An ibv_wc_status.
  uint32_t vendor_code = 0;
};

// EFA's errors go by vendor code, because their verbs status differs between library versions.
WorkFault Classify(DeviceKind kind, WorkError error);

// The likely cause, and the fix if there is one. `peer` is null if no peer is concerned.
Status Explain(const DeviceInfo& device, WorkError error, const Gid* peer);

void CountError(RdmaDevice& device, WorkError error);

}  // namespace weft
