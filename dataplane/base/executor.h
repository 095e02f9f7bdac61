// The gateway's one executor: a fixed set of threads for all work that is too slow for the poller.
//
// A job is an ordinary function with a stack of its own. While it waits by means of waiting.h it
// holds no thread, so waiting for a peer, a device or a caller delays nobody. It may go on on
// another thread, so it must hold no std::mutex across such a wait.
//
// A job that runs, or blocks in a system call, holds a thread. Each kind of job has threads that
// the other kinds cannot take, and tenants share those by the rule of fair_share.h.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>

#include "dataplane/base/clock.h"
#include "weft/status.h"

namespace weft {

// A fabric's id, or kNodeTenant or kStrangers.
using TenantId = uint64_t;
// The gateway's own work, and that of its administrators.
inline constexpr TenantId kNodeTenant = 0;
// Those who have not shown that they belong to a fabric.
inline constexpr TenantId kStrangers = 1;

// The kinds are in order of priority.
enum class JobKind : uint8_t {
  kWithdrawal,  // It takes access away, or gives resources back.
  kQuick,       // It does not block for long.
  kSlow,        // It may block on a device or a disk, or work through much memory.
  kResolving,   // It asks the system's resolver, which cannot be interrupted.
};

// Starts the threads, unless they are running. They last as long as the process.
Status StartExecutor();

// Never refuses, so the caller bounds the number of its jobs. A tenant's jobs of one kind start in
// order. JobGroup is for jobs that use something that can go away.
void PostJob(TenantId tenant, JobKind kind, std::function<void()> job);

// Outside a job these do nothing, and the tenant is the node.
namespace this_job {

TenantId tenant();
// Goes to the back of another queue, and returns when its turn has come there.
void ContinueAs(TenantId tenant, JobKind kind);
// Lets the jobs that wait for this thread go first.
void Yield();

}  // namespace this_job

struct Job;

// Puts whoever made it to sleep: a job without its thread, and anything else with it. All of
// waiting.h is built on this.
class Waiter {
 public:
  Waiter();

  // Returns after a Wake, even an earlier one, or at `deadline`, or for no reason.
  void Sleep(Instant deadline);
  // Any thread may call it.
  void Wake();

 private:
  Job* const job_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool woken_ = false;
};

}  // namespace weft
