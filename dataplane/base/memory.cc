#include "dataplane/base/memory.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <string>

#include "dataplane/base/system_error.h"
#include "dataplane/base/text.h"
#include "weft/host_process.h"

namespace weft {

namespace {

Status MappingError(uint64_t size, int error) {
  const std::string what = Concat("mapping ", size, " bytes");
  if (error != EAGAIN) return SystemError(what, error);
  return {ErrorCode::kResourceExhausted,
          Concat(what, ": the process locks its memory, and has reached its limit (ulimit -l)")};
}

// A file's huge pages are mapped as such only at an address that is aligned as they are, and the
// kernel picks one only where it makes huge pages by itself. The result is a hint, and may be null.
void* FindAlignedRoom(uint64_t size) {
  constexpr uint64_t kAlignment = 2 * kMiB;
  if (size < kAlignment) return nullptr;
  void* room = mmap(nullptr, size + kAlignment, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) return nullptr;  // NOLINT(performance-no-int-to-ptr)
  munmap(room, size + kAlignment);
  const auto start = reinterpret_cast<uintptr_t>(room);
  return static_cast<std::byte*>(room) + (RoundUp(start, kAlignment) - start);
}

}  // namespace

uint64_t FileSizeLimit() {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

Result<UniqueFd> CreateSealedMemory(const char* name, uint64_t size) {
  if (size > FileSizeLimit()) {
    return SystemError(Concat("sizing shared memory to ", size, " bytes"), EFBIG);
  }
  UniqueFd fd(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!fd.valid()) return SystemError("creating shared memory");
  if (ftruncate(fd.get(), static_cast<off_t>(size)) != 0) {
    return SystemError(Concat("sizing shared memory to ", size, " bytes"));
  }
  if (fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return SystemError("sealing shared memory");
  }
  return fd;
}

Status AllocatePages(int fd, uint64_t offset, uint64_t length) {
  // A signal undoes the whole call, so short steps keep a profiled program moving.
  constexpr uint64_t kStep = 2 * kMiB;
  const internal::CancellationHeld held;
  for (uint64_t done = 0; done < length;) {
    const uint64_t step = std::min(kStep, length - done);
    if (fallocate(fd, 0, static_cast<off_t>(offset + done), static_cast<off_t>(step)) == 0) {
      done += step;
    } else if (const int error = errno; error != EINTR) {
      return SystemError(Concat("allocating ", length, " bytes"), error);
    }
  }
  return {};
}

Status VerifySealedMemory(int fd, uint64_t size) {
  const int seals = fcntl(fd, F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0) {
    return {ErrorCode::kInvalidArgument, "the memory is not a memfd sealed against shrinking"};
  }
  // A hole punched in a huge-page memfd raises SIGBUS once the pool is empty, seals or not.
  struct statfs file_system {};
  if (fstatfs(fd, &file_system) != 0 || file_system.f_type != TMPFS_MAGIC) {
    return {ErrorCode::kInvalidArgument, "the memory is not a memfd of ordinary pages"};
  }
  struct stat file {};
  if (fstat(fd, &file) != 0) return SystemError("examining shared memory");
  if (static_cast<uint64_t>(file.st_size) < size) {
    return {ErrorCode::kInvalidArgument,
            Concat("the memory has ", file.st_size, " bytes and needs ", size)};
  }
  return {};
}

Result<Mapping> Mapping::Map(int fd, uint64_t size) {
  void* address = mmap(FindAlignedRoom(size), size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (address == MAP_FAILED) {  // NOLINT(performance-no-int-to-ptr)
    return MappingError(size, errno);
  }
  return Mapping({static_cast<std::byte*>(address), size});
}

Result<Mapping> Mapping::MapSparse(int fd, uint64_t size, uint64_t offset) {
  // It starts as one page, since a mapping that has been unlocked stays so as it grows.
  const auto page = static_cast<size_t>(getpagesize());
  const int flags = fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED;
  void* first = mmap(nullptr, page, PROT_READ | PROT_WRITE, flags, fd, static_cast<off_t>(offset));
  if (first == MAP_FAILED) return MappingError(size, errno);  // NOLINT(performance-no-int-to-ptr)
  munlock(first, page);
  void* address = mremap(first, page, size, MREMAP_MAYMOVE);
  if (address == MAP_FAILED) {  // NOLINT(performance-no-int-to-ptr)
    const int error = errno;
    munmap(first, page);
    return MappingError(size, error);
  }
  madvise(address, size, MADV_DONTDUMP);
  madvise(address, size, MADV_DONTFORK);
  return Mapping({static_cast<std::byte*>(address), size});
}

Mapping::~Mapping() {
  if (!bytes_.empty()) munmap(data(), size());
}

}  // namespace weft
