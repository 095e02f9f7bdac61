// The files through which the device plugin and the gateway work together, with neither waiting for
// the other. The plugin runs with the gateway's group, and owns all but the sockets.
//
//   POD_DIR/v1/                   0750  keeps everyone else out
//     slot-7.SERIAL/              0775  one allocation, mounted read-only in its container
//       weft.sock                 0666  the gateway's
//     slot-7.SERIAL.pod           0640  "NAMESPACE/NAME\n", once the kubelet has told it
//
// A device gets a new directory for each pod that holds it, and a directory's pod never changes. So
// a process that outlives its pod cannot reach a socket that names another.
#pragma once

#include <compare>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "dataplane/base/unique_fd.h"
#include "service/text/pod_name.h"
#include "weft/status.h"

namespace weft::kubelet {

inline constexpr char kSocketName[] = "weft.sock";

// One pod's hold on one device.
struct AllocationId {
  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 mistakes the 0 that this compares with.
  auto operator<=>(const AllocationId&) const = default;

  uint64_t serial = 0;  // Later allocations have higher ones.
  std::string device;
};

class PodDirectory {
 public:
  explicit PodDirectory(const std::filesystem::path& pod_dir) : path_(pod_dir / "v1") {}

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path PathOf(const AllocationId& id) const;

  // Lists every allocation, and whether its pod has been written. A missing directory has none.
  Result<std::map<AllocationId, bool>> List() const;
  // The result is empty unless a whole name has been written.
  PodName ReadPod(const AllocationId& id) const;

  // Only the plugin calls the methods below.

  // Makes the directory if it is missing. No other plugin can claim it while the result is open.
  Result<UniqueFd> Claim() const;
  Status Create(const AllocationId& id) const;
  // Gives the group and mode above to a directory that a container runtime made for a mount.
  Status Adopt(const AllocationId& id) const;
  Status WritePod(const AllocationId& id, const PodName& pod) const;
  Status Remove(const AllocationId& id) const;

 private:
  std::filesystem::path PodFileOf(const AllocationId& id) const;

  std::filesystem::path path_;
};

}  // namespace weft::kubelet
