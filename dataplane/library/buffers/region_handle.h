#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "dataplane/base/fork.h"
#include "dataplane/base/ip_port.h"
#include "dataplane/formats/address.h"
#include "dataplane/formats/region_layout.h"
#include "dataplane/memory/memory_object.h"
#include "weft/types.h"

namespace weft {

// What an endpoint needs to know of an open region. Operations that use it share its ownership.
struct RegionHandle {
  std::string name;
  IpPort gateway;
  FabricId fabric = 0;
  RegionKey key = 0;  // 0 while it is a draft.
  uint64_t size = 0;
  Access access = Access::kNone;
  MemoryObject memory;
  PrivateFd fd;
  bool domain_may_map = false;
  // The last generation that its gateway told of. It counts only if the region is not mapped.
  mutable std::atomic<uint64_t> known_generation = 0;

  uint64_t generation() const {
    return memory.mapped() ? memory.generation() : known_generation.load();
  }
  // Whether this handle allows such an access.
  Status Check(Access wanted, uint64_t offset, uint64_t length) const;
  // Whether all of `bytes` lies in its mapping.
  bool Holds(ConstBytes bytes) const {
    const auto start = reinterpret_cast<uintptr_t>(memory.bytes().data());
    return RangeFits(reinterpret_cast<uintptr_t>(bytes.data()) - start, bytes.size(), size);
  }
  uint64_t OffsetOf(const std::byte* address) const { return address - memory.bytes().data(); }
};

// The error of an access that met a fill, or what a fill or a loss has left.
Status RegionNotWhole();

// The regions that one attachment has mapped. Any thread may use it.
class RegionDirectory {
 public:
  void Add(const std::shared_ptr<const RegionHandle>& region);

 private:
  friend class RegionFinder;
  struct Entry {
    uintptr_t start;
    uint64_t size;
    std::weak_ptr<const RegionHandle> region;
  };

  std::mutex mutex_;
  std::vector<Entry> entries_;  // By `start`.
  std::atomic<uint64_t> version_{0};
};

// One thread's view of a directory. It takes the lock only after a region was added.
class RegionFinder {
 public:
  explicit RegionFinder(RegionDirectory& directory) : directory_(directory) {}

  // The live region that holds all of `bytes`, or null.
  std::shared_ptr<const RegionHandle> Find(ConstBytes bytes);

 private:
  RegionDirectory& directory_;
  std::vector<RegionDirectory::Entry> entries_;
  uint64_t version_ = 0;
};

}  // namespace weft
