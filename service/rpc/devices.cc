#include "service/rpc/devices.h"

#include <filesystem>
#include <fstream>
#include <set>

#include "absl/strings/numbers.h"
#include "service/text/quote.h"

namespace weft::rpc {
namespace {

namespace fs = std::filesystem;

std::set<fs::path> ListDirectory(const fs::path& directory) {
  std::set<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator each(directory, error), end; !error && each != end;
       each.increment(error)) {
    paths.insert(each->path());
  }
  return paths;
}

std::string FirstLine(const fs::path& file) {
  std::string line;
  std::ifstream stream(file);
  std::getline(stream, line);
  return text::Printable(line);
}

}  // namespace

std::vector<v1::Device> ListDevices(const std::string& directory) {
  std::vector<v1::Device> devices;
  for (const fs::path& path : ListDirectory(directory)) {
    v1::Device& device = devices.emplace_back();
    device.set_name(text::Printable(path.filename().string()));
    std::error_code no_driver;
    device.set_driver(fs::read_symlink(path / "device/driver", no_driver).filename());
    device.set_guid(FirstLine(path / "node_guid"));
    int32_t numa_node = 0;
    const bool has_node = absl::SimpleAtoi(FirstLine(path / "device/numa_node"), &numa_node);
    device.set_numa_node(has_node ? numa_node : -1);
    for (const fs::path& port_path : ListDirectory(path / "ports")) {
      uint32_t number = 0;
      if (!absl::SimpleAtoi(port_path.filename().string(), &number)) continue;
      v1::Device::Port& port = *device.add_ports();
      port.set_number(number);
      const std::string state = FirstLine(port_path / "state");  // Such as "4: ACTIVE".
      port.set_state(state.substr(state.rfind(' ') + 1));
      port.set_link_layer(FirstLine(port_path / "link_layer"));
      port.set_rate(FirstLine(port_path / "rate"));
    }
  }
  return devices;
}

}  // namespace weft::rpc
