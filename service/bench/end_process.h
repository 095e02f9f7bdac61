#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "dataplane/base/unique_fd.h"
#include "service/bench/end_protocol.h"

namespace weft::bench {

// A wait calls this every kCheckInterval, and ends if it returns an error.
using KeepGoing = std::function<absl::Status()>;
inline constexpr std::chrono::milliseconds kCheckInterval{20};

// One end of a benchmark, as a child process. It dies with the thread that started it, so that
// thread must be the one to destroy this.
class EndProcess {
 public:
  static absl::StatusOr<std::unique_ptr<EndProcess>> Start(const std::filesystem::path& program,
                                                           const std::string& attach_socket,
                                                           const Task& task);
  // Kills the child, and waits until it is gone.
  ~EndProcess();

  // Waits for the child's next report, which must be of this kind. It fails with ABORTED if the
  // other end or the domain went away, and with DEADLINE_EXCEEDED after the task's time limit.
  absl::StatusOr<EndReport> Expect(EndReport::Kind kind, const KeepGoing& keep_going);

 private:
  EndProcess(pid_t pid, UniqueFd socket, Duration time_limit)
      : pid_(pid), socket_(std::move(socket)), time_limit_(time_limit) {}

  // Returns the child's wait status.
  int Reap();
  absl::Status ExplainDeath();

  pid_t pid_;  // This is 0 once the child is reaped.
  const UniqueFd socket_;
  const Duration time_limit_;
  const Instant start_ = Now();
};

}  // namespace weft::bench
