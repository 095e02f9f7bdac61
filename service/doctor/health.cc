#include "service/doctor/health.h"

#include <pthread.h>
#include <spdlog/spdlog.h>

#include <utility>

#include "absl/strings/str_cat.h"

namespace weft {
namespace {

constexpr std::chrono::seconds kInterval{2};
// Far longer than a check takes on a busy machine.
constexpr std::chrono::seconds kHungAfter{8};
constexpr std::chrono::seconds kRefreshWait{2};

}  // namespace

void Health::Start(std::vector<Check> checks) {
  const std::lock_guard lock(mutex_);
  for (const Check& check : checks) verdicts_.push_back({check.name, "", check.restart_helps});
  thread_ = std::jthread(
      [this, checks = std::move(checks)](const std::stop_token& stop) { Run(checks, stop); });
}

void Health::Stop() {
  {
    const std::lock_guard lock(mutex_);
    phase_problem_ = "it is stopping; wait for its successor";
    stopping_ = true;
  }
  thread_.request_stop();
  if (thread_.joinable()) thread_.join();
}

void Health::Refresh() {
  std::unique_lock lock(mutex_);
  const uint64_t round = rounds_wanted_ = rounds_begun_ + 1;
  changed_.NotifyAll();
  changed_.Wait(
      lock, [&] { return rounds_ended_ >= round; }, Now() + kRefreshWait);
}

std::vector<Health::Verdict> Health::verdicts() const {
  const std::lock_guard lock(mutex_);
  std::vector<Verdict> all = verdicts_;
  if (running_since_ != kNever && Now() - running_since_ > kHungAfter) {
    all[running_].problem =
        absl::StrCat("it has not answered for ", (Now() - running_since_) / std::chrono::seconds(1),
                     " s; restart the gateway, which its programs outlive");
  }
  all.push_back({"serving", phase_problem_});
  return all;
}

std::vector<Health::Verdict> Health::faults() const {
  std::vector<Verdict> all = verdicts();
  std::erase_if(all, [](const Verdict& verdict) { return verdict.problem.empty(); });
  return all;
}

void Health::Run(const std::vector<Check>& checks, const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "weft-health");
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    ++rounds_begun_;
    for (running_ = 0; running_ < checks.size(); ++running_) {
      const Check& check = checks[running_];
      running_since_ = Now();
      lock.unlock();
      const std::string problem = check.run(stop);
      lock.lock();
      running_since_ = kNever;
      if (stopping_) return;
      if (std::exchange(verdicts_[running_].problem, problem) == problem) continue;
      if (problem.empty()) {
        spdlog::info("the check of {} passes again", check.name);
      } else {
        spdlog::error("not ready, as the check of {} fails: {}", check.name, problem);
      }
    }
    phase_problem_.clear();
    ++rounds_ended_;
    changed_.NotifyAll();
    changed_.Wait(
        lock, [this] { return rounds_wanted_ > rounds_begun_; }, Now() + kInterval, stop);
  }
}

}  // namespace weft
