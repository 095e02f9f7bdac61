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

// Asked every kCheckInterval during a wait, which an error ends.
using KeepGoing = std::function<absl::Status()>;
inline constexpr std::chrono::milliseconds kCheckInterval{20};

// One end of a benchmark, as a child process. It dies with the thread that started it, so that
// thread must be the one to destroy this.
class EndProcess {
 public:
  static absl::StatusOr<std::unique_ptr<EndProcess>> Start(const std::filesystem::path& program,
                                                           const std::string& attach_socket,
                                                           const Task& task);
  // Kills it, and waits until it is gone.
  ~EndProcess();

  // Its next report, which must be of this kind. ABORTED if the other end or the domain went away,
  // and DEADLINE_EXCEEDED after the task's time limit.
  absl::StatusOr<EndReport> Expect(EndReport::Kind kind, const KeepGoing& keep_going);

 private:
  EndProcess(pid_t pid, UniqueFd socket, Duration time_limit)
      : pid_(pid), socket_(std::move(socket)), time_limit_(time_limit) {}

  // Returns its wait status.
  int Reap();
  absl::Status ExplainDeath();

  pid_t pid_;  // 0 once it is reaped.
  const UniqueFd socket_;
  const Duration time_limit_;
  const Instant start_ = Now();
};

}  // namespace weft::bench
