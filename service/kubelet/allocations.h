#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "dataplane/base/clock.h"
#include "service/kubelet/pod_directory.h"

namespace weft::kubelet {

// The pods that the kubelet lists for each device, as "NAMESPACE/NAME".
using Holders = std::map<std::string, std::set<std::string>>;

// Which directory each device stands for, and whose it is. The pod directory is its only store.
// Thread-safe.
//
// The kubelet tells a plugin neither whom it allocates for nor when a pod ends, and after a restart
// it may list no pods for a long time. So an allocation ends only when its device is allocated
// again. Its directory stays a while longer, for a pod that was deleted by force and still runs.
class Allocations {
 public:
  static Result<std::unique_ptr<Allocations>> Open(const std::filesystem::path& pod_dir,
                                                   uint32_t slots);

  const std::vector<std::string>& devices() const { return devices_; }

  // Chooses `count` devices: the `required` ones, then those that were allocated longest ago. The
  // rest of `available` is thereby known to be free.
  std::vector<std::string> Prefer(const std::vector<std::string>& available,
                                  const std::vector<std::string>& required, size_t count);
  // Returns the directory to mount in the container that gets `devices`.
  Result<std::filesystem::path> Allocate(const std::vector<std::string>& devices);

  // Returns the allocations whose pod is not known yet.
  std::vector<AllocationId> Unnamed() const;
  // Takes in the kubelet's answer to a question put after Unnamed gave `asked`. It says nothing of
  // later allocations, nor of those that have ended since.
  Status Name(const std::vector<AllocationId>& asked, const Holders& holders);

  // Takes in directories that it does not know: an earlier process's, and those that the container
  // runtime makes again if they were lost in a reboot.
  Status Rescan();

  uint64_t allocated_count() const;

 private:
  struct Current {
    AllocationId id;
    bool named = false;
    bool free = false;
    Instant shareable_until;
  };

  Allocations(PodDirectory directory, UniqueFd lock, uint32_t slots);

  // These require mutex_.
  Status Renew(const std::string& device);
  void Record(Current allocation);
  void RemoveOldest();

  const PodDirectory directory_;
  const UniqueFd lock_;
  std::vector<std::string> devices_;
  mutable std::mutex mutex_;
  std::map<std::string, Current> current_;  // The key is the device.
  std::set<AllocationId> ended_;            // This holds at most as many as there are devices.
  uint64_t last_serial_ = 0;
  uint64_t allocated_count_ = 0;
};

}  // namespace weft::kubelet
