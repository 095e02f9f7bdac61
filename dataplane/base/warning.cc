#include "dataplane/base/warning.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <string>

#include "dataplane/base/text.h"
#include "weft/host_process.h"

namespace weft {

void WarnProgram(std::string_view text) {
  const std::string line = Concat("weft: ", text, "\n");
  const internal::CancellationHeld held;
  const internal::SignalsBlocked blocked;
  pollfd stream{STDERR_FILENO, POLLOUT, 0};
  if (poll(&stream, 1, 0) != 1 || stream.revents != POLLOUT) return;
  sigset_t pending;
  sigpending(&pending);
  if (write(STDERR_FILENO, line.data(), line.size()) >= 0) return;
  // Takes back the signal that the write raised, unless the program had one waiting.
  const int raised = errno == EPIPE ? SIGPIPE : errno == EFBIG ? SIGXFSZ : 0;
  if (raised == 0 || sigismember(&pending, raised) != 0) return;
  sigset_t ours;
  sigemptyset(&ours);
  sigaddset(&ours, raised);
  const timespec at_once{};
  sigtimedwait(&ours, nullptr, &at_once);
}

}  // namespace weft
