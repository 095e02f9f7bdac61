// Checks of the node, as the gateway's own process sees it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "dataplane/base/ip_port.h"
#include "service/devices/inventory.h"
#include "service/doctor/finding.h"

namespace weft::doctor {

using Devices = std::span<const devices::NodeDevice>;

// `absence` is why the system lists no device, if it lists none.
void CheckDevices(Devices all, const std::string& absence, Findings& out);
void CheckDeviceFiles(Devices all, Findings& out);
Finding CheckMemlock(Devices all, std::optional<uint64_t> limit, uint64_t region_budget);
Finding CheckRegionDirectory(Devices all, const std::string& region_dir);
Finding CheckHugePages(Devices all, const std::string& region_dir);
Finding CheckAddress(const IpPort& own_address);
// `max_mtu` is the largest IP packet that the udp link may send.
Finding CheckMtu(const IpPort& own_address, uint32_t max_mtu);

}  // namespace weft::doctor
