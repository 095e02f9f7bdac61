#include "dataplane/link/rdma/background.h"

#include <array>
#include <bit>
#include <cstdlib>
#include <utility>

#include "dataplane/base/job_group.h"
#include "dataplane/link/rdma/rdma_fabric.h"

namespace weft {
namespace {

// Never destroyed, because objects may be dropped while the process exits.
JobGroup& Jobs() {
  static auto* const kJobs = [] {
    // No job may be inside a library while that library is being unloaded.
    std::atexit([] { Jobs().Close(); });
    return new JobGroup;
  }();
  return *kJobs;
}

JobGroup& Preparations() {
  static auto* const kJobs = [] {
    std::atexit([] { Preparations().Close(); });
    return new JobGroup;
  }();
  return *kJobs;
}

}  // namespace

Status StartBackground() {
  Jobs();
  Preparations();
  return StartExecutor();
}

void RunInBackground(std::function<void()> job, Duration delay, TenantId tenant) {
  if (delay == Duration::zero()) {
    Jobs().PostInOrder(tenant, JobKind::kWithdrawal, std::move(job));
    return;
  }
  // Outside the group, so that AwaitRdmaCleanup does not wait out the delay.
  PostJob(tenant, JobKind::kWithdrawal, [job = std::move(job), delay, tenant]() mutable {
    SleepFor(delay);
    RunInBackground(std::move(job), Duration::zero(), tenant);
  });
}

void PrepareInBackground(TenantId tenant, std::function<void()> job) {
  Preparations().PostInOrder(tenant, JobKind::kSlow, std::move(job));
}

void AwaitRdmaPreparations() { Preparations().AwaitIdle(); }

RailOutcome OnRails(TenantId tenant, RailMask rails, const std::function<Status(size_t)>& command) {
  std::array<Status, kMaxRails> results;
  JobGroup jobs;
  for (RailMask left = rails; left != 0; left &= left - 1) {
    const size_t rail = std::countr_zero(left);
    const auto run = [&, rail] { results[rail] = command(rail); };
    std::has_single_bit(left) ? run() : static_cast<void>(jobs.Post(tenant, JobKind::kSlow, run));
  }
  jobs.AwaitIdle();
  RailOutcome outcome;
  for (size_t rail = 0; rail < kMaxRails; ++rail) {
    if (HasRail(rails, rail) && results[rail].ok()) outcome.succeeded |= BitOf(rail);
    if (outcome.failure.ok()) outcome.failure = std::move(results[rail]);
  }
  return outcome;
}

void AwaitRdmaCleanup() { Jobs().AwaitIdle(); }

}  // namespace weft
