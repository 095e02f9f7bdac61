// What the gateway asks of its machine before it starts.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "dataplane/base/ip_port.h"

namespace weft::weftd {

// Reads HOST:PORT. Of a name's addresses, it takes the first of IPv4, or else the first.
absl::StatusOr<IpPort> LookUpAddress(const std::string& host_port);

// Checks that every port is free, so that a conflict is reported before anything has changed. If
// `listen` has port 0, gives it one that is free for both TCP and UDP.
absl::Status CheckPorts(IpPort& listen, const IpPort& metrics_listen);

// Raises the soft limit on open descriptors to the hard one, and returns it.
uint64_t RaiseDescriptorLimit();
// Raises the soft limit on the memory that RDMA devices may pin to the hard one.
void RaiseMemlockLimit();

}  // namespace weft::weftd
