#include "service/resources/storage/parked_memory.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/sendfile.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <span>
#include <utility>

#include "dataplane/base/check.h"
#include "dataplane/base/system_error.h"
#include "service/resources/model/errors.h"
#include "service/resources/model/names.h"

namespace weft::resources {
namespace {

constexpr char kParked[] = "parked-";
constexpr uint64_t kPieceBytes = 16 * kMiB;
// What is left to the stores and to others that use the file system.
constexpr uint64_t kBytesLeftFree = 16 * kMiB;

bool HasRoom(const std::string& directory, uint64_t bytes) {
  struct statvfs file_system {};
  if (statvfs(directory.c_str(), &file_system) != 0) return false;
  return file_system.f_blocks == 0 ||
         file_system.f_bavail * file_system.f_frsize >= bytes + kBytesLeftFree;
}

// Writes at the position of `to`, which must be its start.
absl::Status MoveBytes(int from, int to, uint64_t size) {
  for (off_t offset = 0; static_cast<uint64_t>(offset) < size;) {
    const off_t start = offset;
    const ssize_t count = sendfile(to, from, &offset, std::min(kPieceBytes, size - offset));
    if (count == 0) return absl::DataLossError("the copy of its bytes was cut short");
    if (count < 0 && errno != EINTR) return ToCanonical(SystemError("copying its bytes"));
    if (count > 0) fallocate(from, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start, count);
  }
  return absl::OkStatus();
}

}  // namespace

std::string BootId() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return boot;
}

ParkedMemory::ParkedMemory(const MemoryPool& pool, std::string state_dir,
                           const std::string& gateway_id)
    : directories_{pool.directory(), std::move(state_dir)},
      skips_first_(pool.on_huge_pages()),
      prefix_(kParked + gateway_id + "-") {}

// The key changes whenever a region gets other memory, so a name never outlives its bytes.
std::string ParkedMemory::PathIn(const std::string& directory, RegionKey write_key) const {
  return directory + "/" + prefix_ +
         HexId(XXH3_64bits_withSeed(boot_.data(), boot_.size(), write_key));
}

absl::Status ParkedMemory::Park(RegionKey write_key, const RegionMemory& memory) const {
  for (const std::string& directory : std::span(directories_).subspan(skips_first_ ? 1 : 0)) {
    if (!HasRoom(directory, memory.size())) continue;
    // A file that a kill leaves unfinished is too short to be fetched.
    const std::string path = PathIn(directory, write_key);
    const UniqueFd file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (const int error = errno; !file.valid()) {
      return ToCanonical(SystemError("creating " + path, error));
    }
    absl::Status moved = MoveBytes(memory.fd(), file.get(), memory.size());
    if (!moved.ok()) unlink(path.c_str());
    return moved;
  }
  return Error(absl::StatusCode::kResourceExhausted, "neither ", directories_[0], " nor ",
               directories_[1], " has room for its bytes");
}

absl::StatusOr<UniqueFd> ParkedMemory::Fetch(RegionKey write_key, uint64_t size) const {
  for (const std::string& directory : directories_) {
    const std::string path = PathIn(directory, write_key);
    const UniqueFd file(open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW));
    if (!file.valid() && errno == ENOENT) continue;
    if (const int error = !file.valid() || unlink(path.c_str()) != 0 ? errno : 0; error != 0) {
      return ToCanonical(SystemError("taking " + path, error));
    }
    Result<UniqueFd> memory = CreateSealedMemory("weft-region", RegionFileSize(size));
    if (!memory.ok()) return ToCanonical(memory.status());
    WEFT_RETURN_IF_ERROR(MoveBytes(file.get(), memory->get(), size));
    return *std::move(memory);
  }
  return absl::NotFoundError("it is not retained, and the last gateway could not hand it over");
}

void ParkedMemory::Clear() const {
  for (const std::string& directory : directories_) {
    std::error_code error;
    for (std::filesystem::directory_iterator file(directory, error), end; !error && file != end;
         file.increment(error)) {
      const std::string name = file->path().filename();
      if (name.starts_with(prefix_)) {
        unlink(file->path().c_str());
      } else if (name.starts_with(kParked)) {
        spdlog::warn("{} holds a region of another gateway: remove it, unless that one returns",
                     file->path().string());
      }
    }
  }
}

}  // namespace weft::resources
