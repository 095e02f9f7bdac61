#include "service/rpc/devices.h"

#include <filesystem>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "service/devices/sysfs.h"
#include "service/text/quote.h"

namespace weft::rpc {
namespace {

namespace fs = std::filesystem;

std::string TextOf(const fs::path& file) {
  return text::Printable(devices::ReadValue(file).value_or(""));
}

void AddKernelFacts(const fs::path& path, v1::Device& device) {
  std::error_code no_driver;
  device.set_driver(fs::read_symlink(path / "device/driver", no_driver).filename());
  device.set_guid(TextOf(path / "node_guid"));
  int32_t numa_node = 0;
  const bool has_node = absl::SimpleAtoi(TextOf(path / "device/numa_node"), &numa_node);
  device.set_numa_node(has_node ? numa_node : -1);
  for (const std::string& name : devices::ListDirectory(path / "ports")) {
    uint32_t number = 0;
    if (!absl::SimpleAtoi(name, &number)) continue;
    const fs::path port_path = path / "ports" / name;
    v1::Device::Port& port = *device.add_ports();
    port.set_number(number);
    const std::string state = TextOf(port_path / "state");  // The file reads like "4: ACTIVE".
    port.set_state(state.substr(state.rfind(' ') + 1));
    port.set_link_layer(TextOf(port_path / "link_layer"));
    port.set_rate(TextOf(port_path / "rate"));
  }
}

void AddDiscoveredFacts(const DeviceInfo& info, v1::Device& device) {
  device.set_kind(std::string(DeviceKindName(info.kind)));
  device.set_transport(std::string(info.transport()));
  device.set_device_file(info.device_file);
  device.set_part(absl::StrFormat("%04x:%04x", info.vendor_id, info.part_id));
  device.set_gid(GidToString(info.gid));
  device.set_rdma_read(info.can_read());
  v1::Device::Limits& limits = *device.mutable_limits();
  limits.set_datagram_bytes(info.max_datagram_size);
  limits.set_inline_bytes(info.max_inline_size);
  limits.set_read_bytes(info.max_read_size);
  limits.set_registration_bytes(info.max_registration_size);
  limits.set_send_queue_depth(info.max_send_depth);
  limits.set_receive_queue_depth(info.max_receive_depth);
  limits.set_queue_pairs(info.max_queue_pairs);
  limits.set_address_handles(info.max_address_handles);
}

}  // namespace

v1::Device DescribeDevice(const devices::NodeDevice& device) {
  v1::Device described;
  described.set_name(text::Printable(device.name));
  described.set_in_use(device.in_use());
  described.set_unused_reason(text::Printable(device.unused_reason));
  AddKernelFacts(device.sysfs_path, described);
  if (device.open != nullptr) AddDiscoveredFacts(device.open->info(), described);
  return described;
}

}  // namespace weft::rpc
