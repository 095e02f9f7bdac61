// Keeps a forked child from holding its parent's sockets and locks open, which would hide the
// parent's death, and from using its parent's handles.
#pragma once

#include <cstdint>
#include <mutex>
#include <string_view>

#include "dataplane/base/system_error.h"
#include "dataplane/base/unique_fd.h"
#include "weft/host_process.h"
#include "weft/status.h"

namespace weft {

// The library makes or receives each descriptor in this scope, and keeps it as a PrivateFd. Until
// then the process does not fork, and the descriptor is never 0, 1 or 2.
class DescriptorGuard {
 public:
  DescriptorGuard();

 private:
  const std::lock_guard<std::recursive_mutex> no_fork_;
  const internal::StandardStreamsReserved streams_;
};

// Owns a descriptor that a forked child closes at once. The child must never destroy one that it
// inherited.
class PrivateFd {
 public:
  PrivateFd() = default;
  explicit PrivateFd(UniqueFd fd);
  // Keeps what make() returns, which is a new descriptor or -1 with errno set.
  template <typename Make>
  static Result<PrivateFd> Open(std::string_view what, Make make) {
    const DescriptorGuard guard;
    PrivateFd fd{UniqueFd(make())};
    if (!fd.valid()) return SystemError(what);
    return fd;
  }
  PrivateFd(PrivateFd&&) noexcept = default;
  PrivateFd& operator=(PrivateFd&& other) noexcept;
  ~PrivateFd() { Reset(); }

  int get() const { return fd_.get(); }
  bool valid() const { return fd_.valid(); }
  void Reset();

 private:
  UniqueFd fd_;
};

// Remembers the process that made it.
class ProcessStamp {
 public:
  bool inherited() const { return forks_ != forks_now; }

  // It rises in each child before that can have a second thread, and so needs no lock.
  static inline uint32_t forks_now = 0;

 private:
  uint32_t forks_ = forks_now;
};

}  // namespace weft
