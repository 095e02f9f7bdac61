#include "service/weftctl/console.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <ctime>
#include <system_error>
#include <thread>

namespace weft::ctl {
namespace {

std::atomic<int> noted_signal = 0;
std::atomic<int64_t> noted_at_ms = 0;

void DieBy(int signal) {
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

// timeout(1) sends its signal twice in a row, which must not count as insisting.
void NoteSignal(int signal) {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  const int64_t now_ms = now.tv_sec * 1000 + now.tv_nsec / 1000000;
  int64_t first_ms = 0;
  if (!noted_at_ms.compare_exchange_strong(first_ms, now_ms) && now_ms - first_ms > 1000) {
    DieBy(signal);
  }
  noted_signal = signal;
}

// Returns 0 or an errno.
int WriteAll(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(fd, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(count);
    } else if (errno == EAGAIN) {
      pollfd writable{.fd = fd, .events = POLLOUT};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

}  // namespace

void ReserveStandardStreams() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // The placeholder is opened in the wrong direction, so that using the stream still fails.
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

absl::Status Print(std::string_view bytes) {
  const int error = WriteAll(STDOUT_FILENO, bytes);
  if (error == EPIPE) DieBy(SIGPIPE);
  if (error == 0) return absl::OkStatus();
  const std::string message =
      "cannot write to standard output: " + std::generic_category().message(error);
  const bool is_full = error == ENOSPC || error == EDQUOT;
  return is_full ? absl::ResourceExhaustedError(message) : absl::UnknownError(message);
}

void Tell(std::string_view text) { WriteAll(STDERR_FILENO, text); }

TerminalSize SizeOfTerminal(int fd) {
  winsize size{};
  if (ioctl(fd, TIOCGWINSZ, &size) != 0 || size.ws_row == 0 || size.ws_col == 0) return {};
  return {size.ws_row, size.ws_col};
}

void CatchInterrupts() {
  std::signal(SIGINT, NoteSignal);
  std::signal(SIGTERM, NoteSignal);
  // nohup has us ignore SIGHUP, and that must stay so.
  if (std::signal(SIGHUP, NoteSignal) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);
}

int InterruptingSignal() { return noted_signal; }

absl::Status CheckInterrupt() {
  return noted_signal == 0 ? absl::OkStatus() : absl::CancelledError("interrupted");
}

bool SleepUnlessInterrupted(std::chrono::nanoseconds duration) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point end = Clock::now() + duration;
  while (noted_signal == 0 && Clock::now() < end) {
    std::this_thread::sleep_until(std::min(end, Clock::now() + kInterruptCheckPeriod));
  }
  return noted_signal == 0;
}

}  // namespace weft::ctl
