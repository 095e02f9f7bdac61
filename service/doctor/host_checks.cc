#include "service/doctor/host_checks.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "dataplane/base/unique_fd.h"
#include "dataplane/gateway/peer/transport_offer.h"
#include "dataplane/link/link.h"
#include "service/devices/interfaces.h"
#include "service/devices/sysfs.h"
#include "service/text/quantity.h"

namespace weft::doctor {
namespace {

using absl::StrCat;
using devices::ListDirectory;
using devices::NodeDevice;
using devices::ReadValue;
using enum CheckOutcome;

constexpr uint32_t kEthernetMtu = 1500;
constexpr const char* kRaiseMemlock =
    "start weftd after `ulimit -l unlimited`, or set LimitMEMLOCK=infinity on its systemd unit or, "
    "in Kubernetes, on containerd's";

std::string Size(uint64_t bytes) { return text::FormatApproximateSize(bytes); }

bool AnyInUse(Devices all) { return std::ranges::any_of(all, &NodeDevice::in_use); }

// An EFA is on the PCI bus whether or not a driver has taken it.
bool HasEfaOnBus() {
  return std::ranges::any_of(ListDirectory("/sys/bus/pci/devices"), [](const std::string& slot) {
    const std::string path = "/sys/bus/pci/devices/" + slot;
    return ReadValue(path + "/vendor") == "0x1d0f" &&
           ReadValue(path + "/device").value_or("").starts_with("0xefa");
  });
}

Finding NoDevices(const std::string& absence) {
  if (HasEfaOnBus()) {
    return {
        "devices", "", kFailed, StrCat("an EFA is on the PCI bus, but ", absence),
        "load the efa and ib_uverbs modules, which the kernels of Amazon Linux, Ubuntu and RHEL "
        "have and Debian's lack, install ibverbs-providers, and restart weftd; in Kubernetes, "
        "request vpc.amazonaws.com/efa for its pod"};
  }
  return {"devices", "", kWarning, StrCat(absence, ", so udp is the only link between nodes"),
          "for EFA, attach an EFA interface to an instance type that supports one"};
}

std::string Summary(const DeviceInfo& info) {
  return StrCat(std::string(DeviceKindName(info.kind)), info.untested() ? " (untested)" : "",
                ", datagrams of ", info.max_datagram_size, " bytes, bulk by ",
                info.can_read() ? "RDMA read" : "sends");
}

std::string InterfaceWith(const IpPort& address) {
  const auto all = devices::ListInterfaceAddresses();
  if (!all.ok()) return "";
  return FindAddress(*all, address).value_or(devices::InterfaceAddress()).interface;
}

// Returns 0 if there is no such interface.
uint32_t MtuOf(const std::string& interface) {
  ifreq request{};
  interface.copy(request.ifr_name, IFNAMSIZ - 1);
  const UniqueFd fd(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return ioctl(fd.get(), SIOCGIFMTU, &request) == 0 ? request.ifr_mtu : 0;
}

}  // namespace

void CheckDevices(Devices all, const std::string& absence, Findings& out) {
  if (all.empty()) return out.push_back(NoDevices(absence));
  std::map<std::string, std::vector<std::string>> alike;
  for (const NodeDevice& device : all) {
    if (device.in_use()) alike[Summary(device.open->info())].push_back(device.name);
  }
  for (const auto& [summary, names] : alike) {
    const std::string subject = names.size() == 1 ? names[0] : StrCat(names.size(), " devices");
    out.push_back({"devices", subject, kOk, summary});
  }
  for (const NodeDevice& device : all) {
    if (device.left_out) {
      out.push_back({"devices", device.name, kSkipped, device.unused_reason});
    } else if (!device.in_use()) {
      out.push_back({"devices", device.name, alike.empty() ? kFailed : kWarning,
                     device.unused_reason,
                     StrCat("put that right and restart weftd, or leave the device out with "
                            "--devices ^",
                            device.name)});
    } else if (device.open->counters().down.Get() != 0) {
      out.push_back({"devices", device.name, kWarning, "its rail failed and has not worked since",
                     "look for its errors in the gateway's log and in weft_rail_errors_total, and "
                     "check the security group of its network interface"});
    }
  }
}

// libibverbs does not list a device whose file is missing, so the kernel's own list is asked.
void CheckDeviceFiles(Devices all, Findings& out) {
  const size_t before = out.size();
  for (const std::string& node : ListDirectory("/sys/class/infiniband_verbs")) {
    const std::optional<std::string> name =
        ReadValue(StrCat("/sys/class/infiniband_verbs/", node, "/ibdev"));
    if (!name) continue;
    const auto known = std::ranges::find(all, *name, &NodeDevice::name);
    if (known != all.end() && (known->open != nullptr || known->left_out)) continue;
    const std::string file = "/dev/infiniband/" + node;
    if (faccessat(AT_FDCWD, file.c_str(), R_OK | W_OK, AT_EACCESS) == 0) continue;
    const int error = errno;
    // A pod that was given some of the node's devices still sees the others in sysfs.
    out.push_back(
        {"device-files", file, AnyInUse(all) ? kWarning : kFailed,
         StrCat("the file of ", *name, " cannot be used: ", std::generic_category().message(error)),
         error == ENOENT ? "give the gateway's container the device (in Kubernetes, request "
                           "vpc.amazonaws.com/efa), and restart weftd"
                         : StrCat("let user ", geteuid(),
                                  " read and write it, as rdma-core's udev rules do, and restart "
                                  "weftd")});
  }
  const auto open = std::ranges::count_if(all, &NodeDevice::in_use);
  if (open > 0) {
    out.push_back({"device-files", "", kOk, StrCat(open, " open for reading and writing")});
  } else if (out.size() == before) {
    out.push_back({"device-files", "", kSkipped, "no RDMA device is in use"});
  }
}

Finding CheckMemlock(Devices all, std::optional<uint64_t> limit, uint64_t region_budget) {
  if (!AnyInUse(all)) return {"memlock", "", kSkipped, "only RDMA devices lock memory"};
  if (!limit) return {"memlock", "", kOk, "the gateway may lock any amount of memory"};
  uint64_t buffers = 0;
  uint64_t links = 0;
  uint64_t readers = 0;
  for (const NodeDevice& device : all) {
    if (!device.in_use()) continue;
    const DeviceInfo& info = device.open->info();
    // The least that a link accepts is one burst each way.
    if (++links <= kMaxMessageRails) buffers += 2 * kMaxBurstDatagrams * info.max_datagram_size;
    if (info.can_read()) ++readers;
  }
  const std::string is = StrCat("RLIMIT_MEMLOCK is ", Size(*limit));
  if (*limit < buffers) {
    return {"memlock", "", kFailed,
            StrCat(is, ", and the buffers of each fabric need at least ", Size(buffers)),
            kRaiseMemlock};
  }
  // The kernel counts the same pages against the limit again for each device.
  if (readers > 0 && (*limit - buffers) / readers < region_budget) {
    return {"memlock", "", kWarning,
            StrCat(is, ", too little to register the region budget of ", Size(region_budget),
                   " with ", readers, readers == 1 ? " device" : " devices",
                   ": what does not fit moves by sends, not by RDMA read"),
            kRaiseMemlock};
  }
  return {"memlock", "", kOk, is};
}

Finding CheckRegionDirectory(Devices all, const std::string& region_dir) {
  const auto reads = [](const NodeDevice& each) {
    return each.in_use() && each.open->info().can_read();
  };
  struct statfs file_system {};
  if (std::ranges::none_of(all, reads) || statfs(region_dir.c_str(), &file_system) != 0) {
    return {"region-dir", "", kSkipped, "no device reads into retained regions"};
  }
  if (file_system.f_type == TMPFS_MAGIC || file_system.f_type == HUGETLBFS_MAGIC) {
    return {"region-dir", region_dir, kOk, "devices can read into retained regions"};
  }
  return {"region-dir", region_dir, kWarning,
          "Linux lets no device write to a file on a disk, so bulk for retained regions comes by "
          "sends, not by RDMA read",
          "put --region-dir on tmpfs or hugetlbfs, unless the regions must outlast a reboot"};
}

Finding CheckHugePages(Devices all, const std::string& region_dir) {
  struct statfs file_system {};
  if (statfs(region_dir.c_str(), &file_system) == 0 && file_system.f_type == HUGETLBFS_MAGIC) {
    const std::string pool =
        StrCat("/sys/kernel/mm/hugepages/hugepages-", file_system.f_bsize / 1024, "kB");
    const std::optional<uint64_t> free = devices::ReadNumber(pool + "/free_hugepages");
    if (!free) return {"huge-pages", region_dir, kSkipped, StrCat("cannot read ", pool)};
    const std::string detail = StrCat("retained regions are on hugetlbfs, with ", *free,
                                      " pages of ", Size(file_system.f_bsize), " free");
    if (*free > 0) return {"huge-pages", region_dir, kOk, detail};
    return {"huge-pages", region_dir, kFailed, detail,
            StrCat("raise ", pool, "/nr_hugepages, or move --region-dir to tmpfs")};
  }
  if (!AnyInUse(all)) return {"huge-pages", "", kSkipped, "nothing here would use them"};
  const std::string setting = "/sys/kernel/mm/transparent_hugepage/enabled";
  const std::string modes = ReadValue(setting).value_or("[never]");
  if (modes.find("[never]") == std::string::npos) {
    return {"huge-pages", "", kOk, "the links' buffers can use transparent huge pages"};
  }
  return {"huge-pages", "", kWarning,
          "transparent huge pages are off; the links work without them, a little slower",
          StrCat("write madvise to ", setting)};
}

Finding CheckAddress(const IpPort& own_address) {
  const std::string address = own_address.ToString();
  const std::string interface = InterfaceWith(own_address);
  if (!interface.empty()) return {"address", address, kOk, StrCat("it is on ", interface)};
  return {"address", address, kWarning, "no interface here has the advertised address",
          "unless a host port or NAT leads it here, restart the gateway with another --advertise"};
}

Finding CheckMtu(const IpPort& own_address, uint32_t max_mtu) {
  const std::string interface = InterfaceWith(own_address);
  const uint32_t mtu = MtuOf(interface);
  if (mtu == 0) {
    return {"mtu", "", kSkipped, StrCat("no interface here has ", own_address.ToString())};
  }
  const std::string detail =
      StrCat("its MTU is ", mtu, "; udp sends packets of up to ", std::min(mtu, max_mtu), " bytes");
  if (mtu >= std::min(kEthernetMtu, max_mtu)) return {"mtu", interface, kOk, detail};
  return {"mtu", interface, kWarning, detail,
          StrCat("if the network allows more, raise it with `ip link set ", interface,
                 " mtu SIZE`; if not, start weftd with --mtu ", mtu)};
}

}  // namespace weft::doctor
