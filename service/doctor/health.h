// Whether the gateway can do its job: the one answer behind the probes, `doctor` and the metrics.
#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "dataplane/base/clock.h"
#include "dataplane/base/waiting.h"

namespace weft {

// Runs checks on a thread of its own. A check that hangs is a fault too, so those who ask never
// wait for the part that is broken. Thread-safe.
class Health {
 public:
  struct Check {
    std::string name;
    // Returns "CAUSE; FIX", or nothing if all is well. Anybody may read it, so it names no tenant.
    std::function<std::string(const std::stop_token&)> run;
    bool restart_helps = false;
  };

  struct Verdict {
    std::string check;
    std::string problem;  // This is empty if the check passed.
    bool restart_helps = false;
  };

  // Until the first round of checks has ended, the gateway counts as starting.
  void Start(std::vector<Check> checks);
  // The gateway counts as stopping from now on. Returns once no check runs.
  void Stop();

  // Waits a short while for a round that begins after this call.
  void Refresh();

  std::vector<Verdict> verdicts() const;
  // Returns the verdicts that have a problem.
  std::vector<Verdict> faults() const;

 private:
  void Run(const std::vector<Check>& checks, const std::stop_token& stop);

  mutable std::mutex mutex_;
  Condition changed_;
  std::string phase_problem_ = "it is starting; wait, and see the log for what takes long";
  bool stopping_ = false;
  std::vector<Verdict> verdicts_;
  size_t running_ = 0;  // The index of the check that began at `running_since_`.
  Instant running_since_ = kNever;
  uint64_t rounds_begun_ = 0;
  uint64_t rounds_ended_ = 0;
  uint64_t rounds_wanted_ = 0;
  std::jthread thread_;
};

}  // namespace weft
