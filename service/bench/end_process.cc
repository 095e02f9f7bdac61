#include "service/bench/end_process.h"

#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "dataplane/base/unix_socket.h"
#include "service/peering/dataplane_status.h"
#include "service/resources/model/errors.h"
#include "service/text/quantity.h"

namespace weft::bench {
namespace {

// Starts the program with `input` as its standard input, and with none of the gateway's other
// descriptors but its log. Returns 0 or an errno.
int Spawn(std::string program, std::string argument, int input, pid_t& pid) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  int error = posix_spawn_file_actions_adddup2(&files, input, STDIN_FILENO);
  if (error == 0) error = posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);

  sigset_t none;
  sigset_t all;
  sigemptyset(&none);
  sigfillset(&all);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  char* const arguments[] = {program.data(), argument.data(), nullptr};
  if (error == 0) error = posix_spawn(&pid, arguments[0], &files, &attributes, arguments, environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return error;
}

absl::Status FailureIn(const EndReport& report) {
  const std::string message = report.message.str();
  switch (report.code) {
    case ErrorCode::kResourceExhausted:
      return absl::ResourceExhaustedError(message);
    case ErrorCode::kPeerGone:
    case ErrorCode::kClosed:
      return absl::AbortedError(message);
    default:
      return peering::FromDataplane({report.code, message});
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<EndProcess>> EndProcess::Start(const std::filesystem::path& program,
                                                              const std::string& attach_socket,
                                                              const Task& task) {
  Result<std::pair<UniqueFd, UniqueFd>> sockets = CreateSocketPair();
  if (!sockets.ok()) return resources::ToCanonical(sockets.status());
  WEFT_RETURN_IF_ERROR(resources::ToCanonical(SendPacket(sockets->first.get(), ToPacket(task))));
  pid_t pid = 0;
  if (const int error = Spawn(program, attach_socket, sockets->second.get(), pid); error != 0) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the gateway cannot start ", program.string(), ": ", std::system_category().message(error),
        error == ENOENT ? "; install it beside weftd" : ""));
  }
  return std::unique_ptr<EndProcess>(
      new EndProcess(pid, std::move(sockets->first), task.time_limit));
}

EndProcess::~EndProcess() { Reap(); }

int EndProcess::Reap() {
  if (pid_ == 0) return 0;
  kill(pid_, SIGKILL);
  int status = 0;
  while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) continue;
  pid_ = 0;
  return status;
}

absl::Status EndProcess::ExplainDeath() {
  const int status = Reap();
  if (WIFSIGNALED(status)) {
    return absl::InternalError(absl::StrCat("weftd-bench was ended by signal ", WTERMSIG(status)));
  }
  return absl::InternalError(absl::StrCat("weftd-bench exited with status ", WEXITSTATUS(status),
                                          ": see the gateway's log"));
}

absl::StatusOr<EndReport> EndProcess::Expect(EndReport::Kind kind, const KeepGoing& keep_going) {
  Result<Packet> packet = ReceivePacket(socket_.get());
  for (; packet.status().code() == ErrorCode::kTryAgain; packet = ReceivePacket(socket_.get())) {
    WEFT_RETURN_IF_ERROR(keep_going());
    if (Now() - start_ >= time_limit_) {
      return absl::DeadlineExceededError(
          absl::StrCat("the benchmark did not end within ", text::FormatDuration(time_limit_),
                       ": try smaller sizes, and check the fabric's rate cap"));
    }
    pollfd readable{socket_.get(), POLLIN, 0};
    poll(&readable, 1, kCheckInterval.count());
  }
  if (!packet.ok()) return ExplainDeath();
  const std::optional<EndReport> report = FromPacket<EndReport>(packet->bytes);
  if (report && report->code != ErrorCode::kOk) return FailureIn(*report);
  if (report && report->kind == kind) return *report;
  if (report && report->kind == EndReport::Kind::kEnd)
    return absl::AbortedError("weftd-bench has ended");
  return absl::InternalError("weftd-bench is of another release than the gateway: restart weftd");
}

}  // namespace weft::bench
