// Shared memory: sealed files, and mappings of them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "dataplane/base/bytes.h"
#include "dataplane/base/unique_fd.h"
#include "weft/status.h"

namespace weft {

// The longest file that this process may make (`ulimit -f`). Memfds count as files.
uint64_t FileSizeLimit();

// A memfd of `size` bytes that nobody can shrink or grow. Its pages do not exist yet. A size beyond
// FileSizeLimit() is refused, and raises no SIGXFSZ.
Result<UniqueFd> CreateSealedMemory(const char* name, uint64_t size);

// Allocates pages now and charges them to the caller, so that no later touch can fail.
Status AllocatePages(int fd, uint64_t offset, uint64_t length);

// Checks a descriptor from someone else: it has at least `size` bytes and cannot lose them, so
// touching them cannot raise SIGBUS.
Status VerifySealedMemory(int fd, uint64_t size);

// Owns a shared, writable mapping.
class Mapping {
 public:
  static Result<Mapping> Map(int fd, uint64_t size);
  // Maps space that is reserved and mostly unused. Only the pages that get touched cost anything:
  // mlockall(MCL_FUTURE) neither fills nor counts it, a core dump leaves it out, and a forked child
  // does not inherit it. With an `fd` of -1 it is private memory.
  static Result<Mapping> MapSparse(int fd, uint64_t size, uint64_t offset = 0);

  Mapping() = default;
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping();

  std::byte* data() const { return bytes_.data(); }
  size_t size() const { return bytes_.size(); }
  MutableBytes bytes() const { return bytes_; }

  template <typename T>
  T& At(size_t offset) const {
    return *reinterpret_cast<T*>(data() + offset);
  }

 private:
  explicit Mapping(MutableBytes bytes) : bytes_(bytes) {}

  MutableBytes bytes_;
};

}  // namespace weft
