#include "dataplane/base/executor.h"

#include <gtest/gtest.h>

#include <atomic>
#include <filesystem>
#include <future>
#include <iterator>
#include <mutex>
#include <numeric>
#include <stop_token>
#include <vector>

#include "dataplane/base/job_group.h"
#include "dataplane/base/waiting.h"

namespace weft {
namespace {

constexpr Duration kPatience = std::chrono::seconds(60);
constexpr TenantId kTenant = 11;
constexpr TenantId kOther = 12;
constexpr int kManyJobs = 200;

ptrdiff_t CountThreads() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

class ExecutorTest : public testing::Test {
 protected:
  ExecutorTest() { StartExecutor().OrThrow(); }
  ~ExecutorTest() override {
    unblock_.set_value();
    jobs_.Close();
  }

  // As a system call would, each keeps its thread until the test ends.
  void Block(TenantId tenant, JobKind kind) {
    for (int i = 0; i < kManyJobs; ++i) jobs_.Post(tenant, kind, [this] { unblocked_.wait(); });
  }

  bool Runs(TenantId tenant, JobKind kind) {
    const auto ran = std::make_shared<Latch>();
    jobs_.Post(tenant, kind, [ran] { ran->Open(); });
    return ran->Wait(Now() + kPatience);
  }

  std::promise<void> unblock_;
  const std::shared_future<void> unblocked_ = unblock_.get_future();
  JobGroup jobs_;
};

TEST_F(ExecutorTest, JobsThatWaitHoldNoThread) {
  const ptrdiff_t threads = CountThreads();
  Latch all_wait;
  Latch go_on;
  std::atomic<int> waiting = 0;
  std::atomic<int> ended = 0;
  for (int i = 0; i < kManyJobs; ++i) {
    jobs_.Post(kTenant, JobKind::kQuick, [&] {
      if (++waiting == kManyJobs) all_wait.Open();
      if (go_on.Wait()) ++ended;
    });
  }
  EXPECT_TRUE(all_wait.Wait(Now() + kPatience));
  EXPECT_EQ(CountThreads(), threads);
  go_on.Open();
  jobs_.AwaitIdle();
  EXPECT_EQ(ended, kManyJobs);
}

TEST_F(ExecutorTest, TenantThatBlocksEveryKindDelaysNoOther) {
  const auto kinds = {JobKind::kWithdrawal, JobKind::kQuick, JobKind::kSlow, JobKind::kResolving};
  for (const JobKind kind : kinds) Block(kTenant, kind);
  for (const JobKind kind : kinds) EXPECT_TRUE(Runs(kOther, kind));
}

TEST_F(ExecutorTest, WithdrawalsRunHoweverManyTenantsRegister) {
  for (TenantId tenant = kTenant; tenant < kTenant + 40; ++tenant) Block(tenant, JobKind::kSlow);
  EXPECT_TRUE(Runs(kTenant, JobKind::kWithdrawal));
  EXPECT_TRUE(Runs(kTenant, JobKind::kQuick));
}

TEST_F(ExecutorTest, JobThatChangesItsTenantGivesItsThreadBack) {
  for (int i = 0; i < kManyJobs; ++i) {
    jobs_.Post(kNodeTenant, JobKind::kQuick, [this] {
      this_job::ContinueAs(kTenant, JobKind::kSlow);
      EXPECT_EQ(this_job::tenant(), kTenant);
      unblocked_.wait();
    });
  }
  EXPECT_TRUE(Runs(kNodeTenant, JobKind::kQuick));
}

TEST_F(ExecutorTest, OrderedJobsDoNotOverlapEvenWhenTheyWait) {
  std::vector<int> order;
  for (int i = 0; i < kManyJobs; ++i) {
    jobs_.PostInOrder(kTenant, JobKind::kQuick, [&order, i] {
      SleepFor(std::chrono::microseconds(kManyJobs - i));
      order.push_back(i);
    });
  }
  jobs_.Close();
  std::vector<int> expected(kManyJobs);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(order, expected);
  EXPECT_FALSE(jobs_.Post(kTenant, JobKind::kQuick, [] { FAIL(); }));
}

TEST_F(ExecutorTest, JobMutexExcludesAcrossWaits) {
  JobMutex mutex;
  int count = 0;
  for (int i = 0; i < kManyJobs; ++i) {
    jobs_.Post(kTenant + i % 3, JobKind::kQuick, [&] {
      const std::lock_guard lock(mutex);
      const int before = count;
      this_job::Yield();
      count = before + 1;
    });
  }
  jobs_.AwaitIdle();
  EXPECT_EQ(count, kManyJobs);
}

TEST_F(ExecutorTest, WaitEndsAtItsDeadlineOrItsStop) {
  Latch never;
  Latch timed_out;
  std::stop_source stop;
  jobs_.Post(kTenant, JobKind::kQuick, [&] {
    const Instant deadline = Now() + std::chrono::milliseconds(5);
    EXPECT_FALSE(never.Wait(deadline));
    EXPECT_GE(Now(), deadline);
    timed_out.Open();
    EXPECT_FALSE(never.Wait(kNever, stop.get_token()));
  });
  EXPECT_TRUE(timed_out.Wait(Now() + kPatience));
  stop.request_stop();
  jobs_.AwaitIdle();
}

}  // namespace
}  // namespace weft
