#include "dataplane/base/exit_order.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>

#include "dataplane/base/system_error.h"

namespace weft {

Result<UniqueFd> ReleaseFirstAtExit(int fd) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  for (int lowest = static_cast<int>(std::min(limit.rlim_cur, kMostDescriptors)) - 1;; --lowest) {
    UniqueFd copy(fcntl(fd, F_DUPFD_CLOEXEC, lowest));
    if (copy.valid()) return copy;
    if (errno != EMFILE || lowest <= fd) return SystemError("copying a descriptor");
  }
}

}  // namespace weft
