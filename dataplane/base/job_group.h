#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <mutex>

#include "dataplane/base/executor.h"
#include "dataplane/base/waiting.h"

namespace weft {

// The jobs that one owner has on the executor, so that it can outlast them. Thread-safe.
class JobGroup {
 public:
  // `at_once` limits only the jobs that PostInOrder is given.
  explicit JobGroup(size_t at_once = 1) : at_once_(at_once) {}
  ~JobGroup() { Close(); }

  // Both return false, and drop the job, once the group is closed.
  bool Post(TenantId tenant, JobKind kind, std::function<void()> job);
  // Only `at_once` of these are under way for each tenant. The others wait, and have no stack yet.
  bool PostInOrder(TenantId tenant, JobKind kind, std::function<void()> job);

  // Both wait until no job is left. Close takes no more from the moment that it is called.
  void AwaitIdle();
  void Close();

 private:
  struct Waiting {
    JobKind kind = JobKind::kQuick;
    std::function<void()> job;
  };

  struct Line {
    size_t under_way = 0;
    std::deque<Waiting> waiting;
  };

  // The caller of either holds `mutex_`.
  void Start(TenantId tenant, Waiting waiting, bool in_order);
  void Advance(TenantId tenant);

  const size_t at_once_;
  std::mutex mutex_;
  Condition idle_;
  size_t started_ = 0;
  bool closed_ = false;
  std::map<TenantId, Line> lines_;
};

}  // namespace weft
