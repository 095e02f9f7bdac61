#include "service/devices/inventory.h"

#include <algorithm>
#include <cstring>
#include <filesystem>

namespace weft::devices {

std::vector<NodeDevice> ListNodeDevices(const Discovery& discovery) {
  std::vector<NodeDevice> all;
  // libibverbs keeps all devices in one directory, which SYSFS_PATH can move.
  std::filesystem::path directory = "/sys/class/infiniband";
  const bool has_roce = !discovery.OfKind(DeviceKind::kRoce).empty();
  for (const std::shared_ptr<RdmaDevice>& device : discovery.devices) {
    const DeviceInfo& info = device->info();
    directory = std::filesystem::path(info.sysfs_path).parent_path();
    const bool passed_over = has_roce && info.kind == DeviceKind::kInfiniBand;
    all.push_back({.name = info.name,
                   .sysfs_path = info.sysfs_path,
                   .open = device.get(),
                   .unused_reason = passed_over ? "the verbs link uses the RoCE devices" : "",
                   .left_out = passed_over});
  }
  for (const UnusableDevice& device : discovery.unusable) {
    all.push_back({.name = device.name,
                   .sysfs_path = directory / device.name,
                   .unused_reason = std::string(device.reason.message()),
                   .left_out = device.reason.code() == ErrorCode::kCancelled});
  }
  std::ranges::sort(all, [](const NodeDevice& a, const NodeDevice& b) {
    return strverscmp(a.name.c_str(), b.name.c_str()) < 0;
  });
  return all;
}

}  // namespace weft::devices
