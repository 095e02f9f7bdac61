#include "service/resources/storage/region_memory.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <filesystem>

#include "dataplane/base/bus_guard.h"
#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "dataplane/base/system_error.h"
#include "service/resources/model/errors.h"
#include "service/resources/model/names.h"
#include "service/resources/sharing/capacities.h"
#include "service/resources/storage/transparent_huge_pages.h"
#include "service/text/quantity.h"

namespace weft::resources {
namespace {

using enum absl::StatusCode;

Amounts AmountsOf(uint64_t bytes, bool retain) {
  return {{Shared::kRegionBudget, bytes},
          {retain ? Shared::kRegionDirectory : Shared::kRegionMemory, bytes}};
}

// Others may use the file system too, so its capacity is what is free and what regions have taken.
uint64_t CapacityOf(const std::string& directory, uint64_t used, uint64_t if_unbounded) {
  struct statfs file_system {};
  if (statfs(directory.c_str(), &file_system) != 0 || file_system.f_blocks == 0) {
    return if_unbounded;
  }
  return std::min<uint64_t>(file_system.f_bavail * file_system.f_bsize + used,
                            file_system.f_blocks * file_system.f_bsize);
}

std::string Amount(uint64_t bytes) {
  return text::FormatApproximateSize(static_cast<double>(bytes));
}

absl::Status CutShort() { return {kDataLoss, "its file was cut short"}; }

std::string PathOfDescriptor(int fd) { return "/proc/self/fd/" + std::to_string(fd); }

// Unlike a duplicate, the result shares no locks with `fd`.
UniqueFd OpenAgain(int fd) {
  return UniqueFd(open(PathOfDescriptor(fd).c_str(), O_RDWR | O_CLOEXEC));
}

}  // namespace

absl::StatusOr<std::shared_ptr<MemoryPool>> MemoryPool::Open(
    const ResourceOptions& options, const std::string& gateway_id,
    std::shared_ptr<SharedResources> shared) {
  const std::string& directory = options.region_dir;
  std::error_code error;
  std::filesystem::create_directories(directory, error);
  struct statfs file_system {};
  if (!error && (access(directory.c_str(), R_OK | W_OK | X_OK) != 0 ||
                 statfs(directory.c_str(), &file_system) != 0)) {
    error.assign(errno, std::generic_category());
  }
  if (error) {
    return Error(kFailedPrecondition, "cannot keep regions in ", directory, ": ", error.message(),
                 "; give --region-dir a writable directory");
  }
  std::shared_ptr<MemoryPool> pool(new MemoryPool);
  pool->directory_ = directory;
  pool->file_prefix_ = "weft-" + gateway_id + "-";
  if (file_system.f_type == HUGETLBFS_MAGIC) pool->huge_page_bytes_ = file_system.f_bsize;
  pool->on_disk_ = file_system.f_type != HUGETLBFS_MAGIC && file_system.f_type != TMPFS_MAGIC;
  const uint64_t budget =
      options.region_budget_bytes != 0 ? options.region_budget_bytes : UsableMemory() / 2;
  shared->SetCapacity(Shared::kRegionBudget, budget);
  shared->MeasureCapacity(Shared::kRegionDirectory, [directory, budget](uint64_t used) {
    return CapacityOf(directory, used, budget);
  });
  pool->shared_ = std::move(shared);
  return pool;
}

absl::Status MemoryPool::CheckRoom(FabricId fabric, uint64_t bytes, bool retain) const {
  return shared_->Take(fabric, AmountsOf(bytes, retain)).status();
}

Holding MemoryPool::CountFile(FabricId fabric, uint64_t bytes) const {
  Holding holding;
  shared_->Force(holding, fabric, AmountsOf(bytes, /*retain=*/true));
  return holding;
}

std::string MemoryPool::PathOf(uint64_t memory_id) const {
  return directory_ + "/" + file_prefix_ + HexId(memory_id);
}

absl::StatusOr<std::shared_ptr<RegionMemory>> RegionMemory::Begin(std::shared_ptr<MemoryPool> pool,
                                                                  FabricId fabric, bool retain) {
  std::shared_ptr<RegionMemory> memory(
      new RegionMemory(std::move(pool), fabric, retain ? RandomId() : 0));
  const std::string path = memory->pool_->PathOf(memory->memory_id_) + kDraftSuffix;
  memory->fd_.Reset(retain ? open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600)
                           : memfd_create("weft-region", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (const int error = errno; !memory->fd_.valid()) return memory->Failure("creating", error);
  return memory;
}

absl::StatusOr<std::shared_ptr<RegionMemory>> RegionMemory::Allocate(
    std::shared_ptr<MemoryPool> pool, FabricId fabric, bool retain, uint64_t size) {
  WEFT_ASSIGN_OR_RETURN(std::shared_ptr<RegionMemory> memory,
                        Begin(std::move(pool), fabric, retain));
  WEFT_RETURN_IF_ERROR(memory->Grow(size));
  WEFT_RETURN_IF_ERROR(memory->Seal());
  return memory;
}

absl::StatusOr<std::shared_ptr<RegionMemory>> RegionMemory::Reopen(std::shared_ptr<MemoryPool> pool,
                                                                   FabricId fabric,
                                                                   uint64_t memory_id,
                                                                   uint64_t size) {
  std::shared_ptr<RegionMemory> memory(new RegionMemory(std::move(pool), fabric, memory_id));
  const std::string path = memory->pool_->PathOf(memory_id);
  memory->fd_.Reset(open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW));
  if (const int error = errno; !memory->fd_.valid()) {
    return error == ENOENT ? absl::DataLossError("its file is gone")
                           : memory->Failure("opening", error);
  }
  memory->size_ = size;
  memory->bytes_ = memory->pool_->CountFile(fabric, size);
  WEFT_RETURN_IF_ERROR(memory->CheckIntact());
  WEFT_RETURN_IF_ERROR(memory->Map(size));
  return memory;
}

absl::StatusOr<std::shared_ptr<RegionMemory>> RegionMemory::Adopt(UniqueFd fd, uint64_t size) {
  WEFT_RETURN_IF_ERROR(ToCanonical(VerifySealedMemory(fd.get(), RegionFileSize(size))));
  std::shared_ptr<RegionMemory> memory(new RegionMemory(nullptr, 0, 0));
  memory->fd_ = std::move(fd);
  memory->size_ = size;
  WEFT_RETURN_IF_ERROR(memory->Map(size));
  return memory;
}

absl::StatusOr<std::shared_ptr<RegionMemory>> RegionMemory::TakeBack(
    std::shared_ptr<MemoryPool> pool, FabricId fabric, bool retain, int fd, uint64_t size) {
  std::shared_ptr<RegionMemory> memory(
      new RegionMemory(std::move(pool), fabric, retain ? RandomId() : 0));
  struct stat file {};
  struct stat directory {};
  // Opening it again uses our rights, so the program must have had those already.
  const bool fits = (fcntl(fd, F_GETFL) & (O_ACCMODE | O_PATH)) == O_RDWR &&
                    fstat(fd, &file) == 0 && S_ISREG(file.st_mode) &&
                    static_cast<uint64_t>(file.st_size) == memory->FileSize(size);
  if (!fits) return Error(kInvalidArgument, "the descriptor is not that of the region's memory");
  if (!retain) {
    WEFT_RETURN_IF_ERROR(ToCanonical(VerifySealedMemory(fd, RegionFileSize(size))));
  } else if (file.st_nlink != 0 || stat(memory->pool_->directory_.c_str(), &directory) != 0 ||
             directory.st_dev != file.st_dev) {
    return Error(kFailedPrecondition, "its file is not a draft in ", memory->pool_->directory_,
                 ": the gateway was killed while it committed the file, or has another directory");
  }
  memory->fd_ = OpenAgain(fd);
  if (const int error = errno; !memory->fd_.valid()) return memory->Failure("opening", error);
  if (retain) {
    WEFT_RETURN_IF_ERROR(memory->Grow(size));
    return memory;
  }
  // A region's bytes are kept even if its fabric's share has shrunk since.
  memory->size_ = size;
  memory->pool_->shared_->Force(memory->bytes_, fabric, AmountsOf(size, retain));
  WEFT_RETURN_IF_ERROR(memory->Map(size));
  return memory;
}

absl::StatusOr<std::shared_ptr<RegionMemory>> RegionMemory::AllocateNameless(
    std::shared_ptr<MemoryPool> pool, FabricId fabric, uint64_t size) {
  std::shared_ptr<RegionMemory> memory(new RegionMemory(std::move(pool), fabric, RandomId()));
  memory->fd_.Reset(open(memory->pool_->directory_.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
  if (const int error = errno; !memory->fd_.valid()) return memory->Failure("creating", error);
  WEFT_RETURN_IF_ERROR(memory->Grow(size));
  return memory;
}

absl::Status RegionMemory::GiveName() {
  WEFT_RETURN_IF_ERROR(CheckIntact());
  const std::string path = pool_->PathOf(memory_id_) + kDraftSuffix;
  if (linkat(AT_FDCWD, PathOfDescriptor(fd_.get()).c_str(), AT_FDCWD, path.c_str(),
             AT_SYMLINK_FOLLOW) == 0) {
    return absl::OkStatus();
  }
  const int error = errno;
  return error == EEXIST ? absl::OkStatus() : Failure("naming", error);
}

RegionMemory::~RegionMemory() {
  if (retained() && fd_.valid()) unlink((pool_->PathOf(memory_id_) + kDraftSuffix).c_str());
}

uint64_t RegionMemory::FileSize(uint64_t size) const {
  return RoundUp(RegionFileSize(size), on_huge_pages() ? pool_->huge_page_bytes_ : 1);
}

absl::Status RegionMemory::Grow(uint64_t size) {
  WEFT_RETURN_IF_ERROR(pool_->shared_->Change(bytes_, fabric_, AmountsOf(size, retained())));
  size_ = size;
  WEFT_RETURN_IF_ERROR(Extend(FileSize(size)));
  return Map(size);
}

absl::Status RegionMemory::Extend(uint64_t file_size) {
  if (!retained() || (!pool_->on_disk_ && !on_huge_pages())) {
    AllocateTransparentHugePages(fd_.get(), mapping_.size(), file_size);
  }
  // A signal undoes a whole call, so each is kept short.
  const uint64_t step = RoundUp(16 * kMiB, on_huge_pages() ? pool_->huge_page_bytes_ : 1);
  for (uint64_t done = mapping_.size(); done < file_size;) {
    const uint64_t length = std::min(step, file_size - done);
    const int error = posix_fallocate(fd_.get(), done, length);
    if (error == EINTR) continue;
    if (error != 0) return Failure("allocating " + Amount(size_) + " for", error);
    done += length;
  }
  return absl::OkStatus();
}

absl::Status RegionMemory::Map(uint64_t size) {
  Result<Mapping> mapping = Mapping::Map(fd_.get(), FileSize(size));
  if (!mapping.ok()) return ToCanonical(mapping.status());
  mapping_ = *std::move(mapping);
  return absl::OkStatus();
}

absl::Status RegionMemory::Seal() {
  if (retained() || fcntl(fd_.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0) {
    return absl::OkStatus();
  }
  const int error = errno;
  return Failure("sealing", error);
}

void RegionMemory::SetLiveKey(RegionKey key) const { SetInTrailer(&RegionTrailer::live_key, key); }

void RegionMemory::SetStamp(uint64_t stamp) const { SetInTrailer(&RegionTrailer::stamp, stamp); }

void RegionMemory::SetInTrailer(std::atomic<uint64_t> RegionTrailer::*field, uint64_t value) const {
  std::atomic<uint64_t>& word = mapping_.At<RegionTrailer>(RegionTrailerOffset(size_)).*field;
  // A trailer that was cut off has no reader left to tell. A needless store would mark a file on a
  // disk as changed.
  std::ignore = GuardAgainstSigbus([&] {
    if (word.load() != value) word.store(value);
  });
}

absl::Status RegionMemory::CheckIntact() const {
  struct stat file {};
  if (fstat(fd_.get(), &file) != 0) return ToCanonical(SystemError("examining a region's file"));
  return static_cast<uint64_t>(file.st_size) < FileSize(size_) ? CutShort() : absl::OkStatus();
}

// System calls fault no page into our mapping, and turn a full disk into an error.
absl::Status RegionMemory::Read(uint64_t offset, MutableBytes out) const {
  while (!out.empty()) {
    const ssize_t count = pread(fd_.get(), out.data(), out.size(), static_cast<off_t>(offset));
    if (count == 0) return CutShort();
    if (const int error = errno; count < 0 && error != EINTR) return Failure("reading", error);
    if (count < 0) continue;
    out = out.subspan(count);
    offset += count;
  }
  return CheckIntact();
}

absl::Status RegionMemory::Write(uint64_t offset, std::string_view bytes) const {
  WEFT_RETURN_IF_ERROR(CheckIntact());
  if (on_huge_pages()) {  // That file system has no write().
    const auto copy = [&] { std::memcpy(mapping_.data() + offset, bytes.data(), bytes.size()); };
    return GuardAgainstSigbus(copy) ? absl::OkStatus() : CutShort();
  }
  while (!bytes.empty()) {
    const ssize_t count = pwrite(fd_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (const int error = errno; count < 0 && error != EINTR) return Failure("writing", error);
    if (count < 0) continue;
    bytes.remove_prefix(count);
    offset += count;
  }
  return absl::OkStatus();
}

absl::StatusOr<UniqueFd> RegionMemory::Share() const {
  UniqueFd copy =
      pool_ == nullptr ? UniqueFd(fcntl(fd_.get(), F_DUPFD_CLOEXEC, 0)) : OpenAgain(fd_.get());
  if (!copy.valid()) return ToCanonical(SystemError("sharing a region's memory"));
  // It is refused only beside another program's lock, which says the same.
  const struct flock lock { .l_type = F_RDLCK, .l_whence = SEEK_SET };
  if (pool_ != nullptr && fcntl(copy.get(), F_OFD_SETLK, &lock) != 0 && errno != EAGAIN) {
    return ToCanonical(SystemError("locking a region's memory"));
  }
  ++times_shared_;
  return copy;
}

bool RegionMemory::IsShared() const {
  struct flock lock {
    .l_type = F_WRLCK, .l_whence = SEEK_SET
  };
  return fcntl(fd_.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

bool RegionMemory::IsSameFile(int other) const {
  struct stat ours {};
  struct stat theirs {};
  return fstat(fd_.get(), &ours) == 0 && fstat(other, &theirs) == 0 &&
         ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
}

absl::Status RegionMemory::Failure(const std::string& action, int error) const {
  const std::string place = retained() ? "file in " + pool_->directory_ : "memory";
  return ToCanonical(SystemError(action + " a region's " + place, error));
}

}  // namespace weft::resources
