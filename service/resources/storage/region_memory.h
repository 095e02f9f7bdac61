// The memory behind regions.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "service/resources/model/resource_types.h"
#include "service/resources/sharing/shared_resources.h"

namespace weft::resources {

// A new retained file has this after its name, and goes with its RegionMemory. Once a stored region
// names it, RetainedFiles takes the suffix off and is in charge of it.
inline constexpr char kDraftSuffix[] = ".draft";

// The node's budget and its directory of retained files. Thread-safe.
class MemoryPool {
 public:
  // Files carry the gateway's id, so that gateways can share a directory.
  static absl::StatusOr<std::shared_ptr<MemoryPool>> Open(const ResourceOptions& options,
                                                          const std::string& gateway_id,
                                                          std::shared_ptr<SharedResources> shared);

  // Whether its files outlast the machine's uptime.
  bool on_disk() const { return on_disk_; }
  // Whether `bytes` more would fit into the fabric's share now.
  absl::Status CheckRoom(FabricId fabric, uint64_t bytes, bool retain) const;
  // Counts a retained file that exists already, even if the fabric's share has shrunk since.
  Holding CountFile(FabricId fabric, uint64_t bytes) const;
  const std::string& directory() const { return directory_; }
  bool on_huge_pages() const { return huge_page_bytes_ != 0; }
  uint64_t huge_page_bytes() const { return huge_page_bytes_; }
  std::string PathOf(uint64_t memory_id) const;

 private:
  friend class RegionMemory;
  MemoryPool() = default;

  std::string directory_;
  std::string file_prefix_;
  uint64_t huge_page_bytes_ = 0;  // Not 0 on hugetlbfs.
  bool on_disk_ = false;
  std::shared_ptr<SharedResources> shared_;
};

// One region's file and mapping. Making and destroying one may take long, so hold no lock.
class RegionMemory {
 public:
  // Makes memory with no bytes yet: Grow it, then Seal it.
  static absl::StatusOr<std::shared_ptr<RegionMemory>> Begin(std::shared_ptr<MemoryPool> pool,
                                                             FabricId fabric, bool retain);
  // Makes zeroed memory, with every page allocated.
  static absl::StatusOr<std::shared_ptr<RegionMemory>> Allocate(std::shared_ptr<MemoryPool> pool,
                                                                FabricId fabric, bool retain,
                                                                uint64_t size);
  // Opens a file that an earlier process retained. DATA_LOSS if it is missing or short.
  static absl::StatusOr<std::shared_ptr<RegionMemory>> Reopen(std::shared_ptr<MemoryPool> pool,
                                                              FabricId fabric, uint64_t memory_id,
                                                              uint64_t size);
  // Checks and maps a program's own memory. It takes nothing from the budget.
  static absl::StatusOr<std::shared_ptr<RegionMemory>> Adopt(UniqueFd memory, uint64_t size);
  // Checks and maps memory that an earlier process made and a program has held since. It
  // counts against the budget again. With `retain` it must be a file that has no name yet.
  static absl::StatusOr<std::shared_ptr<RegionMemory>> TakeBack(std::shared_ptr<MemoryPool> pool,
                                                                FabricId fabric, bool retain,
                                                                int memory, uint64_t size);
  // Makes a retained file with no name, so that it goes with the last process that holds it.
  static absl::StatusOr<std::shared_ptr<RegionMemory>> AllocateNameless(
      std::shared_ptr<MemoryPool> pool, FabricId fabric, uint64_t size);
  ~RegionMemory();

  absl::Status Grow(uint64_t size);
  absl::Status Seal();
  // Makes a nameless file like one from Begin.
  absl::Status GiveName();

  void SetLiveKey(RegionKey key) const;
  void SetStamp(uint64_t stamp) const;

  // The range must fit. DATA_LOSS if someone cut the file short.
  absl::Status Read(uint64_t offset, MutableBytes out) const;
  absl::Status Write(uint64_t offset, std::string_view bytes) const;

  // A descriptor for a program to map. Unless the memory is a client's, it carries a lock that
  // lasts until the program lets go or ends, however often the gateway restarts meanwhile.
  absl::StatusOr<UniqueFd> Share() const;
  // Whether any such lock is held.
  bool IsShared() const;
  uint64_t times_shared() const { return times_shared_; }
  bool IsSameFile(int other) const;

  int fd() const { return fd_.get(); }
  const Mapping& mapping() const { return mapping_; }
  uint64_t size() const { return size_; }
  uint64_t memory_id() const { return memory_id_; }
  bool retained() const { return memory_id_ != 0; }

 private:
  RegionMemory(std::shared_ptr<MemoryPool> pool, FabricId fabric, uint64_t memory_id)
      : pool_(std::move(pool)), fabric_(fabric), memory_id_(memory_id) {}

  bool on_huge_pages() const { return retained() && pool_->huge_page_bytes_ != 0; }
  uint64_t FileSize(uint64_t size) const;
  absl::Status Extend(uint64_t file_size);
  absl::Status Map(uint64_t size);
  absl::Status CheckIntact() const;
  void SetInTrailer(std::atomic<uint64_t> RegionTrailer::*field, uint64_t value) const;
  absl::Status Failure(const std::string& action, int error) const;

  std::shared_ptr<MemoryPool> pool_;  // Null for a program's own memory.
  FabricId fabric_ = 0;
  Holding bytes_;  // It precedes the file and the mapping, so that it is given back after them.
  UniqueFd fd_;
  Mapping mapping_;
  uint64_t size_ = 0;
  uint64_t memory_id_ = 0;
  mutable std::atomic<uint64_t> times_shared_ = 0;
};

// The mapping, as a pointer that keeps all of `memory` alive.
inline std::shared_ptr<const Mapping> ShareMapping(const std::shared_ptr<RegionMemory>& memory) {
  return {memory, &memory->mapping()};
}

}  // namespace weft::resources
