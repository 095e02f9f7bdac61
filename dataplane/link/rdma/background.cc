#include "dataplane/link/rdma/background.h"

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

}  // namespace

Status StartBackground() {
  Jobs();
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

void AwaitRdmaCleanup() { Jobs().AwaitIdle(); }

}  // namespace weft
