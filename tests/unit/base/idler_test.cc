// How loops idle, on a clock and a scheduler that the test controls.
#include "dataplane/base/idler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <ctime>

#include "dataplane/library/wait/poll_idler.h"

namespace weft {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr Duration kLonely = std::chrono::nanoseconds(300);
constexpr Duration kPartnersTurn = microseconds(5);
constexpr Duration kTimeSlice = milliseconds(4);
constexpr Duration kPatience = microseconds(200);

struct Core {
  Duration time = seconds(1);
  Duration yield_takes = kLonely;
  int yields = 0;
} core;

class IdlerTest : public testing::Test {
 protected:
  IdlerTest() { core = {}; }

  // Idles as a loop does whose next work comes after `gap`. Returns whether it slept.
  bool Await(Duration gap) {
    const Duration due = core.time + gap;
    bool awake = true;
    while (awake && core.time < due) {
      awake = idler_.OnIdle();
      core.time += std::chrono::nanoseconds(10);
    }
    core.time = std::max(core.time, due);
    idler_.OnWork();
    return !awake;
  }

  int YieldsIn(int waits, Duration gap) {
    const int before = core.yields;
    for (int i = 0; i < waits; ++i) Await(gap);
    return core.yields - before;
  }

  Idler idler_{kPatience};
};

TEST_F(IdlerTest, AloneItSpinsThenYieldsThenSleeps) {
  EXPECT_EQ(YieldsIn(100, microseconds(2)), 0);
  EXPECT_FALSE(Await(kPatience / 2));
  EXPECT_GT(core.yields, 0);
  EXPECT_TRUE(Await(2 * kPatience));
}

TEST_F(IdlerTest, BesideAPartnerItYieldsAtOnceAndStaysAwake) {
  core.yield_takes = kPartnersTurn;
  Await(microseconds(20));
  EXPECT_EQ(YieldsIn(100, microseconds(1)), 100);
  EXPECT_FALSE(Await(kPatience / 2));
}

TEST_F(IdlerTest, BesideAThreadThatComputesFewWaitsLoseATimeSlice) {
  core.yield_takes = kTimeSlice;
  EXPECT_LT(YieldsIn(100'000, microseconds(20)), 20);
  // Sparse traffic would pay most for trying again by the clock alone.
  EXPECT_LT(YieldsIn(10'000, milliseconds(10)), 50);
  EXPECT_FALSE(idler_.YieldIfDue(Now()));
}

TEST_F(IdlerTest, APartnersTurnsDoNotHideAThreadThatComputes) {
  for (int slice = 0; slice < 3; ++slice) {
    core.yield_takes = kPartnersTurn;
    EXPECT_GE(YieldsIn(100, microseconds(4)), 100);
    core.yield_takes = kTimeSlice;
    Await(microseconds(4));
  }
  EXPECT_EQ(YieldsIn(100, microseconds(20)), 0);
}

TEST_F(IdlerTest, BesideAPartnerWithWorkItMostlySleepsAndLearnsWhenThatHasEnded) {
  core.yield_takes = microseconds(60);
  EXPECT_LT(YieldsIn(10'000, microseconds(100)), 2000);
  // A loop with work of its own still lets that partner in.
  EXPECT_TRUE(idler_.YieldIfDue(Now() + milliseconds(1)));
  core.yield_takes = kPartnersTurn;
  YieldsIn(2 * BusyCompany::kSleepsInPause, microseconds(20));
  EXPECT_FALSE(Await(kPatience / 2));
}

TEST_F(IdlerTest, OnASharedCoreALoopHandsOverTheFirstWorkAfterASilence) {
  for (const Duration turn : {kLonely, kPartnersTurn}) {
    core.yield_takes = turn;
    while (!idler_.yielding()) idler_.OnIdle();
    idler_.HandOverIfIdle();
    idler_.OnWork();
    EXPECT_EQ(idler_.YieldIfDue(Now()), turn == kPartnersTurn);
    idler_.HandOverIfIdle();
    EXPECT_FALSE(idler_.YieldIfDue(Now()));
  }
}

TEST_F(IdlerTest, RareLongYieldsChangeNothing) {
  for (int interruption = 0; interruption < 10; ++interruption) {
    core.yield_takes = kTimeSlice;
    Await(microseconds(20));
    core.yield_takes = kLonely;
    for (int i = 0; i < 10; ++i) EXPECT_FALSE(Await(kPatience / 2));
  }
}

TEST_F(IdlerTest, ItStaysAwakeAgainOnceTheCoreIsFree) {
  for (const Duration gap : {Duration(microseconds(20)), Duration(milliseconds(100))}) {
    core.yield_takes = kTimeSlice;
    YieldsIn(100'000, gap);
    core.yield_takes = kLonely;
    YieldsIn(gap < kPatience ? 20'000 : 40, gap);
    EXPECT_FALSE(Await(kPatience / 2));
  }
}

class PollIdlerTest : public testing::Test {
 protected:
  PollIdlerTest() { core = {}; }

  // Each batch of polls takes a microsecond.
  int YieldsIn(int batches, uint64_t uplink_bytes_each = 0, uint64_t local_messages_each = 0) {
    const int before = core.yields;
    for (int i = 0; i < batches; ++i) {
      core.time += microseconds(1);
      idler_.OnPolls(uplink_bytes_ += uplink_bytes_each, local_messages_ += local_messages_each);
    }
    return core.yields - before;
  }

 private:
  PollIdler idler_;
  uint64_t uplink_bytes_ = 0;
  uint64_t local_messages_ = 0;
};

TEST_F(PollIdlerTest, AProgramThatDoesNotUseTheGatewayNeverYields) {
  EXPECT_EQ(YieldsIn(10, 0, 1) + YieldsIn(1000), 0);
}

TEST_F(PollIdlerTest, EmptyPollsYieldForAWhileAfterTrafficWithTheGateway) {
  EXPECT_EQ(YieldsIn(100, 64), 0);
  EXPECT_EQ(YieldsIn(100, 0, 1), 0);
  EXPECT_GT(YieldsIn(100), 50);
  YieldsIn(20'000);
  EXPECT_EQ(YieldsIn(100), 0);
}

TEST_F(PollIdlerTest, ItStopsYieldingToAThreadThatComputes) {
  core.yield_takes = kTimeSlice;
  int yields = 0;
  for (int message = 0; message < 1000; ++message) yields += YieldsIn(1, 64) + YieldsIn(50);
  EXPECT_LT(yields, 8);
}

}  // namespace
}  // namespace weft

// These take the place of the C library's.
// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
extern "C" {

int sched_yield() noexcept {
  ++weft::core.yields;
  weft::core.time += weft::core.yield_takes;
  return 0;
}

int clock_gettime(clockid_t /*clock*/, timespec* time) noexcept {
  const int64_t nanoseconds = weft::core.time.count();
  *time = {.tv_sec = nanoseconds / std::nano::den, .tv_nsec = nanoseconds % std::nano::den};
  return 0;
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
