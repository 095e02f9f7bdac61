// Not part of the API. These scopes keep libweft and the code that is built on it, such as the
// libfabric provider, from disturbing the process that they run in.
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>

namespace weft::internal {

// Puts off pthread_cancel for this thread. The C library acts on it in close, send, read and many
// more calls, which may be reached halfway through a change or inside a destructor. So every such
// call is made in this scope, except for the sleeps that are written to be unwound.
class CancellationHeld {
 public:
  CancellationHeld() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  CancellationHeld(const CancellationHeld&) = delete;
  CancellationHeld& operator=(const CancellationHeld&) = delete;
  ~CancellationHeld() { pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = PTHREAD_CANCEL_ENABLE;
};

// Blocks all signals in this thread, and so in any thread that it starts meanwhile.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

// Occupies those of the descriptors 0, 1 and 2 that the program has closed, so that none that is
// made or received in this scope gets such a number. A line that another thread logs would
// otherwise land in our memory or sockets. Reading or writing a placeholder fails with EBADF, just
// as it did before.
class StandardStreamsReserved {
 public:
  StandardStreamsReserved() {
    std::array<pollfd, 3> streams{{{0, 0, 0}, {1, 0, 0}, {2, 0, 0}}};
    poll(streams.data(), streams.size(), 0);
    for (const pollfd& stream : streams) {
      if ((stream.revents & POLLNVAL) == 0) continue;
      const int placeholder = open("/", O_PATH | O_CLOEXEC);
      if (placeholder > STDERR_FILENO) {
        close(placeholder);
      } else if (placeholder >= 0) {
        taken_[placeholder] = true;
      }
    }
  }
  StandardStreamsReserved(const StandardStreamsReserved&) = delete;
  StandardStreamsReserved& operator=(const StandardStreamsReserved&) = delete;
  ~StandardStreamsReserved() {
    const int error = errno;
    for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
      // The program may have put a file of its own there meanwhile, with dup2.
      if (taken_[fd] && (fcntl(fd, F_GETFL) & O_PATH) != 0) close(fd);
    }
    errno = error;
  }

  // Returns `fd`, or a replacement for it if another thread closed a stream within the scope and
  // `fd` took its number. Negative, with errno set, if `fd` is or if there is no other number.
  static int KeepClear(int fd) {
    if (fd < 0 || fd > STDERR_FILENO) return fd;
    const CancellationHeld held;
    const int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(fd);
    return moved;
  }

 private:
  const CancellationHeld held_;
  std::array<bool, 3> taken_{};
};

}  // namespace weft::internal
