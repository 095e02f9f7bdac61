#include "service/metrics/device_series.h"

#include "service/devices/inventory.h"
#include "service/devices/sysfs.h"
#include "service/text/quote.h"

namespace weft::metrics {
namespace {

// Reference: Devices. Every series here has the label `device`. Devices that the gateway does not
// use are included. Their `hw_counters` are read at each scrape and count since the driver was
// loaded. `lifespan` is a setting, and is left out.
constexpr Metric kInUse = {"weft_device_in_use", "1 if the gateway uses the RDMA device."};
// Drivers name their counters as they like, so the name is a label.
constexpr Metric kHardware = {
    "weft_device_hardware_total",
    "One of the device's hw_counters, for all programs on the node. The port is empty for "
    "those of the whole device.",
    "port counter"};
constexpr Metric kUnreadable = {"weft_device_unreadable_files",
                                "Files of hw_counters that gave no number in this scrape."};

}  // namespace

void AddDeviceSeries(const Discovery& discovery, Exposition& out) {
  for (const devices::NodeDevice& device : devices::ListNodeDevices(discovery)) {
    const Labels labels = {{"device", text::Printable(device.name)}};
    out.Add(kInUse, device.in_use() ? 1 : 0, labels);
    const devices::HardwareCounters found = devices::ReadHardwareCounters(device.sysfs_path);
    out.Add(kUnreadable, found.unreadable, labels);
    for (const devices::HardwareCounter& counter : found.counters) {
      out.Add(kHardware, counter.value, labels,
              {{"port", counter.port}, {"counter", counter.name}});
    }
  }
}

}  // namespace weft::metrics
