// Keeps a forked child from holding its parent's sockets and locks open, which would hide the
// parent's death, and from using its parent's handles.
#pragma once

#include <cstdint>
#include <mutex>

#include "dataplane/base/unique_fd.h"

namespace weft {

// Holds fork() off, from the making of a descriptor until it is a PrivateFd.
[[nodiscard]] std::unique_lock<std::recursive_mutex> HoldOffFork();

// Owns a descriptor that a forked child closes at once. The child must never destroy one that it
// inherited.
class PrivateFd {
 public:
  PrivateFd() = default;
  explicit PrivateFd(UniqueFd fd);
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

  // Rises in each child, before it can have a second thread.
  static inline uint32_t forks_now = 0;

 private:
  uint32_t forks_ = forks_now;
};

}  // namespace weft
