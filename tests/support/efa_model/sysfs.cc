#include "tests/support/efa_model/sysfs.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

namespace weft::efa_model {
namespace {

constexpr const char* kPortCounters = "/ports/1/hw_counters/";
constexpr uint32_t kFirstBus = 79;

// In place: values only grow. A file that a test has removed or spoilt stays that way.
bool WriteFile(const std::string& path, const std::string& value, int flags = 0) {
  const int fd = open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | flags, 0644);
  if (fd < 0) return false;
  const std::string line = value + "\n";
  const bool written = write(fd, line.data(), line.size()) > 0;
  close(fd);
  return written;
}

// Another process of the host may be making the same files.
void Create(const std::filesystem::path& path, const std::string& value) {
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  WriteFile(path, value, O_CREAT);
}

void Link(const std::filesystem::path& path, const std::string& target) {
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  std::filesystem::create_symlink(target, path, ignored);
}

template <typename... Values>
std::string Format(const char* format, Values... values) {
  char text[128];
  std::snprintf(text, sizeof text, format, values...);
  return text;
}

std::string EfaName(uint32_t index) { return Format("rdmap%us0", kFirstBus + index); }

std::string DirectoryOf(const std::string& root, const std::string& name) {
  return root + "/class/infiniband/" + name;
}

void CreateDeviceFile(const std::string& root, uint32_t number, const std::string& name, int abi) {
  const std::string directory = root + Format("/class/infiniband_verbs/uverbs%u/", number);
  Create(directory + "ibdev", name);
  Create(directory + "dev", Format("%u:%u", kDeviceFileMajor, kFirstDeviceFileMinor + number));
  Create(directory + "abi_version", std::to_string(abi));
}

void CreateEfa(const std::string& root, const Profile& profile, uint32_t index) {
  const std::string pci = Format("/devices/pci0000:00/0000:%02x:00.0", kFirstBus + index);
  const auto part = static_cast<uint32_t>(profile.part_id);
  Create(root + pci + "/vendor", Format("0x%04x", kAmazonVendorId));
  Create(root + pci + "/device", Format("0x%04x", part));
  Create(root + pci + "/modalias",
         Format("pci:v%08Xd%08Xsv00000000sd00000000bc02sc00i00", kAmazonVendorId, part));
  Create(root + pci + "/numa_node", std::to_string(index * profile.numa_nodes / profile.devices));
  Link(root + pci + "/driver", "../../../bus/pci/drivers/efa");

  const std::string directory = DirectoryOf(root, EfaName(index));
  Link(directory + "/device", "../../.." + pci);
  Create(directory + "/node_type", "7: unspecified");
  const Gid gid = GidOf(profile.host * kDevicesPerHost + index);
  std::string groups;
  for (size_t i = 0; i < gid.size(); i += 2) groups += Format(":%02x%02x", gid[i], gid[i + 1]);
  Create(directory + "/ports/1/gids/0", groups.substr(1));
  Create(directory + "/ports/1/pkeys/0", "0xffff");
  for (int i = 0; i < kHardwareCounterCount; ++i) {
    Create(directory + kPortCounters + kCounterNames[i], "0");
  }
  // The model does not keep these up.
  for (const char* name : {"submitted_cmds", "completed_cmds", "cmds_err", "no_completion_cmds",
                           "keep_alive_rcvd", "alloc_pd_err", "create_qp_err", "create_cq_err",
                           "reg_mr_err", "alloc_ucontext_err", "create_ah_err", "mmap_err"}) {
    Create(directory + "/hw_counters/" + name, "0");
  }
  Create(directory + kPortCounters + "lifespan", "12");
  Create(directory + "/hw_counters/lifespan", "12");
  CreateDeviceFile(root, profile.other_devices + index, EfaName(index), 1);
}

// Soft-RoCE's library knows its devices by their names, and asks the least of a kernel.
void CreateOther(const std::string& root, uint32_t index) {
  const std::string name = Format("rxe%u", index);
  Create(DirectoryOf(root, name) + "/node_type", "1: CA");
  Create(DirectoryOf(root, name) + "/ports/1/gids/0", "0000:0000:0000:0000:0000:0000:0000:0000");
  CreateDeviceFile(root, index, name, 2);
}

}  // namespace

void CreateSysfs(const Profile& profile) {
  const std::string root = SysfsRoot(profile.directory, profile.host);
  const std::string last = root + "/class/infiniband_verbs/abi_version";
  if (std::filesystem::exists(last)) return;
  Create(root + "/bus/pci/drivers/efa/uevent", "");
  for (uint32_t i = 0; i < profile.other_devices; ++i) CreateOther(root, i);
  for (uint32_t i = 0; i < profile.devices; ++i) CreateEfa(root, profile, i);
  Create(last, "6");
}

std::set<uint32_t> CounterFiles::Write(const std::set<uint32_t>& devices) {
  std::set<uint32_t> changed;
  for (const uint32_t device : devices) {
    const std::string directory =
        DirectoryOf(SysfsRoot(network_.directory(), device / kDevicesPerHost),
                    EfaName(device % kDevicesPerHost)) +
        kPortCounters;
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
