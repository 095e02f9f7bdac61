// Makes declared regions on a thread of its own. Filling a large one with pages can take minutes,
// and a token that is replaced meanwhile must not wait for that.
#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "absl/status/status.h"
#include "service/manifest/plan.h"

namespace weft::reconciler {

// Thread-safe.
class RegionMaker {
 public:
  // `on_done` is called, with no lock held, when the last region of a fabric has been tried.
  RegionMaker(ctl::PlanTarget& target, std::function<void()> on_done);

  void Add(const ctl::Declaration& region);
  // Drops the fabric's regions that have not been begun.
  void Cancel(const std::string& fabric);
  // Returns nothing while some of the fabric's regions are left. After that it returns the first
  // failure, and forgets it.
  std::optional<absl::Status> TakeOutcome(const std::string& fabric);

  void AwaitIdle();
  // Returns once no region is being made.
  void Stop() { thread_ = {}; }

 private:
  void Run(const std::stop_token& stop);

  struct Progress {
    size_t left = 0;
    absl::Status failure;
  };

  ctl::PlanTarget& target_;
  const std::function<void()> on_done_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  // The smallest go first, so that one fabric's large regions do not keep another's small ones
  // waiting.
  std::multimap<uint64_t, ctl::Declaration> queue_;
  std::map<std::string, Progress> fabrics_;
  std::jthread thread_;
};

}  // namespace weft::reconciler
