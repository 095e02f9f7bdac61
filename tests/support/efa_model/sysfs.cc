#include "tests/support/efa_model/sysfs.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

namespace weft::efa_model {
namespace {

constexpr const char* kPortCounters = "/ports/1/hw_counters/";

// In place: values only grow. A file that a test has removed or spoilt stays that way.
bool WriteFile(const std::string& path, const std::string& value, int flags = 0) {
  const int fd = open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | flags, 0644);
  if (fd < 0) return false;
  const std::string line = value + "\n";
  const bool written = write(fd, line.data(), line.size()) > 0;
  close(fd);
  return written;
}

}  // namespace

std::string DeviceName(uint32_t device) {
  return "rdmap" + std::to_string(79 + device % kDevicesPerHost) + "s0";
}

std::string SysfsPath(const Network& network, uint32_t device) {
  return network.directory() + "/host-" + std::to_string(device / kDevicesPerHost) + "/" +
         DeviceName(device);
}

void CreateSysfs(const Network& network, uint32_t device) {
  const std::string root = SysfsPath(network, device);
  for (const char* directory : {kPortCounters, "/hw_counters", "/device"}) {
    std::error_code error;
    std::filesystem::create_directories(root + directory, error);
    if (error) Abort("cannot create " + root + directory + ": " + error.message());
  }
  const auto create = [&](const std::string& name, const char* value) {
    WriteFile(root + name, value, O_CREAT | O_EXCL);
  };
  for (int i = 0; i < kHardwareCounterCount; ++i) {
    create(std::string(kPortCounters) + kCounterNames[i], "0");
  }
  // The model has no admin queue, so these stay 0.
  for (const char* name : {"submitted_cmds", "completed_cmds", "cmds_err", "no_completion_cmds",
                           "keep_alive_rcvd", "alloc_pd_err", "create_qp_err", "create_cq_err",
                           "reg_mr_err", "alloc_ucontext_err", "create_ah_err", "mmap_err"}) {
    create(std::string("/hw_counters/") + name, "0");
  }
  create(std::string(kPortCounters) + "lifespan", "12");
  create("/hw_counters/lifespan", "12");
  create("/device/numa_node", "0");
  create("/device/vendor", "0x1d0f");
}

std::set<uint32_t> CounterFiles::Write(const std::set<uint32_t>& devices) {
  std::set<uint32_t> changed;
  for (const uint32_t device : devices) {
    const std::string directory = SysfsPath(network_, device) + kPortCounters;
    const auto& counters = network_.device(device).counters;
    for (int i = 0; i < kHardwareCounterCount; ++i) {
      const uint64_t value = counters[i];
      if (value == written_[device][i]) continue;
      WriteFile(directory + kCounterNames[i], std::to_string(value));
      written_[device][i] = value;
      // This may have overwritten another process's newer value.
      if (counters[i] != value) changed.insert(device);
    }
  }
  return changed;
}

}  // namespace weft::efa_model
