#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "dataplane/base/fork.h"
#include "dataplane/base/ip_port.h"
#include "dataplane/base/memory.h"
#include "dataplane/formats/address.h"
#include "dataplane/formats/region_layout.h"
#include "weft/types.h"

namespace weft {

// A region's file, mapped into this process.
class RegionMapping {
 public:
  static Result<RegionMapping> Map(int fd, uint64_t size);
  RegionMapping() = default;

  bool mapped() const { return mapping_ != nullptr; }
  MutableBytes bytes() const { return bytes_; }
  const std::shared_ptr<const Mapping>& mapping() const { return mapping_; }
  // False once the region has been deleted or has changed its keys.
  bool IsLive(RegionKey key) const {
    return trailer().live_key.load(std::memory_order_acquire) == key;
  }
  // What was read counts only if this said "whole" before, and says the same afterwards.
  uint64_t stamp() const { return trailer().stamp.load(std::memory_order_acquire); }
  void Revoke() const { trailer().live_key.store(0); }
  // Leaves alone a file that already has a newer key.
  void Revoke(RegionKey key) const { trailer().live_key.compare_exchange_strong(key, 0); }
  RegionTrailer& trailer() const {
    return *reinterpret_cast<RegionTrailer*>(bytes_.data() + RegionTrailerOffset(bytes_.size()));
  }

 private:
  std::shared_ptr<const Mapping> mapping_;
  MutableBytes bytes_;
};

// What an endpoint needs to know of an open region. Operations that use it share its ownership.
struct RegionHandle {
  std::string name;
  IpPort gateway;
  FabricId fabric = 0;
  RegionKey key = 0;  // 0 while it is a draft.
  uint64_t size = 0;
  Access access = Access::kNone;
  RegionMapping memory;
  PrivateFd fd;
  bool domain_may_map = false;
  // The last that its gateway told of. A mapping knows better.
  mutable std::atomic<uint64_t> known_generation = 0;

  uint64_t generation() const {
    return memory.mapped() ? GenerationOf(memory.stamp()) : known_generation.load();
  }
  // Whether this handle allows such an access.
  Status Check(Access wanted, uint64_t offset, uint64_t length) const;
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
