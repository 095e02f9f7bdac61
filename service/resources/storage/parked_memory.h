// Where the bytes of a region that is not retained wait between one gateway process and the next.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "dataplane/base/unique_fd.h"
#include "service/resources/storage/region_memory.h"

namespace weft::resources {

// The kernel's id of this boot.
std::string BootId();

// The files are never synced, so each is good only in the boot that wrote it, and only once. Both
// copies free their source as they go, so that a region never needs its memory twice.
class ParkedMemory {
 public:
  ParkedMemory(const MemoryPool& pool, std::string state_dir, const std::string& gateway_id);

  // Empties `memory`, which nobody may be using.
  absl::Status Park(RegionKey write_key, const RegionMemory& memory) const;
  // Returns sealed memory that holds the bytes. NOT_FOUND if none were parked.
  absl::StatusOr<UniqueFd> Fetch(RegionKey write_key, uint64_t size) const;
  // Removes what was left unfinished, or is from another boot. Reports other gateways' files.
  void Clear() const;

 private:
  std::string PathIn(const std::string& directory, RegionKey write_key) const;

  // The region directory, and the state directory for what does not fit there.
  const std::array<std::string, 2> directories_;
  // The region directory is skipped if it is on hugetlbfs, which has no write().
  const bool skips_first_;
  const std::string prefix_;
  const std::string boot_ = BootId();
};

}  // namespace weft::resources
