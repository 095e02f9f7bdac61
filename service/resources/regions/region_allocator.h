// The life of a region's bytes: how they are allocated, filled, read, lost, and passed to the next
// gateway process. These classes are thread-safe. Unless a method says otherwise it may wait for
// the disk, so call it with no lock held.
//
// May use: dataplane/base, service/resources/catalog, service/resources/model,
// service/resources/storage.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "service/resources/catalog/edit.h"
#include "service/resources/storage/region_memory.h"

namespace weft::resources {

// Gives provisioned regions their memory, and new memory when that is lost.
class RegionAllocator {
 public:
  RegionAllocator(Editor& editor, std::shared_ptr<MemoryPool> pool)
      : editor_(editor), pool_(std::move(pool)) {}

  const std::shared_ptr<MemoryPool>& pool() const { return pool_; }

  // Whether Allocate would find room now.
  absl::Status CheckRoom(const Entry& region) const;
  // Gives a claimed region zeroed memory and commits it. On failure it is removed.
  absl::Status Allocate(const EntryPtr& region);
  // Gives a claimed region memory that is already filled, syncs that, and commits the region.
  absl::Status Commit(const EntryPtr& region, const std::shared_ptr<RegionMemory>& memory);
  // Marks a live region as having lost its bytes, and gives it zeroed memory and new keys if there
  // is room. Does nothing if its memory is no longer `lost`, which may be null.
  void ReplaceLostMemory(const EntryPtr& region, std::shared_ptr<RegionMemory> lost,
                         const std::string& cause);
  // Tries again for a region that lost its memory when there was no room for more.
  absl::Status EnsureMemory(const EntryPtr& region);

 private:
  absl::Status CommitUnsynced(const EntryPtr& region, std::shared_ptr<RegionMemory> memory,
                              bool filled);
  absl::Status InstallNewMemory(const EntryPtr& region, bool retain, uint64_t size);

  Editor& editor_;
  const std::shared_ptr<MemoryPool> pool_;
};

}  // namespace weft::resources
