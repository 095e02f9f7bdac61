#include "dataplane/base/unique_fd.h"

#include "weft/host_process.h"

namespace weft {

void UniqueFd::Close(int fd) {
  const internal::CancellationHeld held;
  close(fd);
}

}  // namespace weft
