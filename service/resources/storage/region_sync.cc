#include "service/resources/storage/region_sync.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <memory>
#include <span>
#include <vector>

#include "dataplane/base/check.h"
#include "dataplane/base/executor.h"
#include "dataplane/base/system_error.h"
#include "service/resources/model/errors.h"
#include "service/resources/storage/checksum.h"

namespace weft::resources {
namespace {

constexpr uint64_t kChecksumPieceBytes = kMiB;
// Any write replaces the file's time of modification, and with it these nanoseconds.
constexpr int kUnchangedNanoseconds = 123'456'789;

// The checksum lies in the second half of the trailer's page, where older files have zeros.
uint64_t ChecksumOffset(const RegionMemory& memory) {
  return RegionTrailerOffset(memory.size()) + 2 * kKiB;
}

// The checksum is never 0, which stands for none.
absl::StatusOr<uint64_t> ChecksumOf(const RegionMemory& memory) {
  RunningChecksum checksum;
  std::vector<std::byte> buffer(std::min(kChecksumPieceBytes, memory.size()));
  for (uint64_t offset = 0; offset < memory.size(); offset += buffer.size()) {
    const MutableBytes piece(buffer.data(),
                             std::min<uint64_t>(buffer.size(), memory.size() - offset));
    WEFT_RETURN_IF_ERROR(memory.Read(offset, piece));
    checksum.Add(piece);
    this_job::Yield();
  }
  return checksum.value() | 1;
}

}  // namespace

absl::Status SyncRegion(const MemoryPool& pool, const RegionMemory& memory) {
  if (!pool.on_disk() || !memory.retained()) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(const uint64_t checksum, ChecksumOf(memory));
  WEFT_RETURN_IF_ERROR(memory.Write(ChecksumOffset(memory),
                                    {reinterpret_cast<const char*>(&checksum), sizeof checksum}));
  return SyncName(pool, memory);
}

absl::Status SyncName(const MemoryPool& pool, const RegionMemory& memory) {
  if (!pool.on_disk()) return absl::OkStatus();
  const UniqueFd directory(open(pool.directory().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (directory.valid() && fsync(memory.fd()) == 0 && fsync(directory.get()) == 0) {
    return absl::OkStatus();
  }
  const int error = errno;
  return ToCanonical(SystemError("syncing a region's file in " + pool.directory(), error));
}

absl::StatusOr<bool> IsAsSynced(const RegionMemory& memory) {
  uint64_t synced = 0;
  WEFT_RETURN_IF_ERROR(
      memory.Read(ChecksumOffset(memory), std::as_writable_bytes(std::span(&synced, 1))));
  if (synced == 0) return false;
  WEFT_ASSIGN_OR_RETURN(const uint64_t checksum, ChecksumOf(memory));
  return checksum == synced;
}

void MarkAsUnchanged(const MemoryPool& pool, const RegionMemory& memory) {
  if (!pool.on_disk() || !memory.retained()) return;
  const timespec times[] = {{.tv_nsec = UTIME_OMIT},
                            {.tv_sec = std::time(nullptr) - 1, .tv_nsec = kUnchangedNanoseconds}};
  futimens(memory.fd(), times);
}

bool MayHaveChanged(const RegionMemory& memory) {
  struct stat file {};
  return fstat(memory.fd(), &file) != 0 || file.st_mtim.tv_nsec != kUnchangedNanoseconds;
}

}  // namespace weft::resources
