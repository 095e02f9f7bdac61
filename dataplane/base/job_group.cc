#include "dataplane/base/job_group.h"

#include <utility>

namespace weft {

bool JobGroup::Post(TenantId tenant, JobKind kind, std::function<void()> job) {
  const std::lock_guard lock(mutex_);
  if (closed_) return false;
  Start(tenant, {kind, std::move(job)}, /*in_order=*/false);
  return true;
}

bool JobGroup::PostInOrder(TenantId tenant, JobKind kind, std::function<void()> job) {
  const std::lock_guard lock(mutex_);
  if (closed_) return false;
  lines_[tenant].waiting.push_back({kind, std::move(job)});
  Advance(tenant);
  return true;
}

void JobGroup::AwaitIdle() {
  std::unique_lock lock(mutex_);
  idle_.Wait(lock, [this] { return started_ == 0; });
}

void JobGroup::Close() {
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
  }
  AwaitIdle();
}

void JobGroup::Start(TenantId tenant, Waiting waiting, bool in_order) {
  ++started_;
  PostJob(tenant, waiting.kind, [this, tenant, in_order, job = std::move(waiting.job)]() mutable {
    // What the job holds goes before it counts as ended.
    std::exchange(job, nullptr)();
    const std::lock_guard lock(mutex_);
    if (in_order) {
      --lines_.at(tenant).under_way;
      Advance(tenant);
    }
    if (--started_ == 0) idle_.NotifyAll();
  });
}

void JobGroup::Advance(TenantId tenant) {
  Line& line = lines_.at(tenant);
  for (; !line.waiting.empty() && line.under_way < at_once_; line.waiting.pop_front()) {
    ++line.under_way;
    Start(tenant, std::move(line.waiting.front()), /*in_order=*/true);
  }
  if (line.under_way == 0) lines_.erase(tenant);
}

}  // namespace weft
