#include "dataplane/base/fair_share.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "dataplane/base/log_limiter.h"
#include "tests/support/seed.h"

namespace weft {
namespace {

uint64_t TakeAll(FairShare& shares, FairShare::Tenant tenant) {
  const uint64_t room = shares.Room(tenant);
  EXPECT_FALSE(shares.TryTake(tenant, room + 1));
  EXPECT_TRUE(shares.TryTake(tenant, room));
  return room;
}

TEST(FairShareTest, LoneTenantMayUseAll) {
  constexpr uint64_t kHuge = uint64_t{1} << 63;
  FairShare shares(kHuge);
  shares.SetTenant(1, 1000);
  EXPECT_EQ(TakeAll(shares, 1), kHuge);
}

TEST(FairShareTest, ReservesFollowWeightsAndStopAtQuotas) {
  FairShare shares(1000);
  shares.SetTenant(1, 100);
  shares.SetTenant(2, 300);
  shares.SetTenant(3, 100, /*quota=*/10);
  EXPECT_EQ(TakeAll(shares, 1), 690U);
  EXPECT_EQ(TakeAll(shares, 2), 300U);
  EXPECT_EQ(TakeAll(shares, 3), 10U);
}

TEST(FairShareTest, ManyIdleTenantsLeaveABusyOneHalf) {
  FairShare shares(64);
  for (FairShare::Tenant tenant = 1; tenant <= 200; ++tenant) shares.SetTenant(tenant);
  EXPECT_EQ(TakeAll(shares, 1), 32U);
  EXPECT_EQ(TakeAll(shares, 2), 1U);
}

TEST(FairShareTest, LateTenantGetsWhatIsGivenBackOrItsReserveOnTop) {
  FairShare firm(100);
  FairShare elastic(100, FairShare::Bound::kElastic);
  for (FairShare* shares : {&firm, &elastic}) {
    shares->SetTenant(1);
    TakeAll(*shares, 1);
    shares->SetTenant(2);
  }
  EXPECT_EQ(TakeAll(elastic, 2), 25U);
  EXPECT_EQ(firm.Room(2), 0U);
  firm.GiveBack(1, 10);
  EXPECT_EQ(firm.Room(1), 0U);
  EXPECT_EQ(firm.Room(2), 10U);
}

TEST(FairShareTest, RemovedTenantLosesItsReserveAndStaysCounted) {
  FairShare shares(100);
  shares.SetTenant(1);
  shares.SetTenant(2);
  shares.Take(2, 5);
  shares.RemoveTenant(2);
  EXPECT_EQ(shares.Room(1), 95U);
  shares.GiveBack(2, 5);
  EXPECT_EQ(shares.Room(1), 100U);
}

TEST(FairShareTest, EveryTenantFindsItsReserveWhateverTheOthersDo) {
  std::mt19937_64 random(testing::Seed());
  for (int round = 0; round < 200; ++round) {
    FairShare shares(100'000 + random() % 100'000);
    const uint64_t tenants = 2 + random() % 8;
    for (uint64_t tenant = 0; tenant < tenants; ++tenant) {
      shares.SetTenant(tenant, 1 + random() % 1000);
    }
    for (int step = 0; step < 100; ++step) {
      const uint64_t actor = random() % tenants;
      shares.GiveBack(actor, random() % (shares.held(actor) + 1));
      if (random() % 2 == 0) TakeAll(shares, actor);
      ASSERT_LE(shares.used(), shares.capacity());
      for (uint64_t tenant = 0; tenant < tenants; ++tenant) {
        ASSERT_GE(shares.held(tenant) + shares.Room(tenant), shares.reserve(tenant));
      }
    }
  }
}

TEST(LogLimiterTest, LetsABurstThroughAndThenCountsWhatItLeavesOut) {
  const Duration interval = std::chrono::seconds(10);
  LogLimiter limiter(interval, 2);
  const Instant start{};
  EXPECT_EQ(limiter.Admit(start), "");
  EXPECT_EQ(limiter.Admit(start), "");
  for (int line = 0; line < 3; ++line) EXPECT_FALSE(limiter.Admit(start + interval / 2));
  EXPECT_EQ(limiter.Admit(start + interval), " (and 3 more that were not logged)");
  EXPECT_FALSE(limiter.Admit(start + interval));
}

}  // namespace
}  // namespace weft
