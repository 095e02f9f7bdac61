#pragma once

#include <cstdint>
#include <optional>

#include "dataplane/base/ip_port.h"

namespace weft {

// The largest UDP payload that the kernel's route to `peer` takes. It sends nothing.
std::optional<uint32_t> MaxUdpPayloadTo(const IpPort& peer);

}  // namespace weft
