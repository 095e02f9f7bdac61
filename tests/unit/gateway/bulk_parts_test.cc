// The parts of bulk/ that need no peer, each built by itself.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/epoll.h>

#include "dataplane/gateway/bulk/copy.h"
#include "dataplane/gateway/bulk/list_budget.h"
#include "dataplane/gateway/bulk/range_resolver.h"
#include "dataplane/gateway/node/region_table.h"
#include "tests/unit/gateway/fixture.h"

namespace weft::gateway {
namespace {

TEST(CopyTableTest, ARequestNumberThatIsUsedAgainStandsForTheLaterCopy) {
  CopyTable table;
  const Copy pushed{.origin = Copy::Origin::kPeer, .request = 5};
  const RequestId first = table.Add(pushed).id();
  const RequestId transfer = table.Add({.origin = Copy::Origin::kService}).id();
  const RequestId second = table.Add(pushed).id();
  EXPECT_THAT(table.Where([](const Copy& copy) { return copy.request == 5; }),
              testing::ElementsAre(first, second));

  EXPECT_EQ(table.Remove(first).id(), first);
  EXPECT_EQ(table.Find(first), nullptr);
  EXPECT_EQ(table.FindRequest(pushed.peer, 5), second);
  table.Remove(second);
  table.Remove(transfer);
  EXPECT_TRUE(table.empty());
}

TEST(CopyResultTest, APeerCannotReportJustAnyError) {
  EXPECT_EQ(VettedResult(ErrorCode::kOk), ErrorCode::kOk);
  EXPECT_EQ(VettedResult(ErrorCode::kInvalidKey), ErrorCode::kInvalidKey);
  EXPECT_EQ(VettedResult(ErrorCode::kGatewayUnavailable), ErrorCode::kProtocolError);
}

TEST(ListBudgetTest, NoEndpointOrDomainCanTakeTheLast) {
  ListBudget budget;
  const int domains[2] = {};
  std::vector<ListBudget::Holder> taken;
  const auto take_all = [&](const ListBudget::Holder& holder) {
    uint64_t bytes = 0;
    for (; budget.TryTake(holder, kMiB); bytes += kMiB) taken.push_back(holder);
    return bytes;
  };
  EXPECT_EQ(take_all({1, &domains[0], 0}), ListBudget::kBytesOfFabric / 4);
  EXPECT_EQ(take_all({1, &domains[0], 1}), ListBudget::kBytesOfFabric / 8);
  for (uint64_t endpoint = 2; endpoint < 100; ++endpoint) take_all({1, &domains[0], endpoint});
  EXPECT_LE(taken.size() * kMiB, ListBudget::kBytesOfFabric / 2);
  EXPECT_GE(take_all({1, &domains[1], 0}), ListBudget::kBytesOfFabric / 8);
  EXPECT_EQ(take_all({2, &domains[0], 0}), ListBudget::kBytesOfFabric / 4);

  for (const ListBudget::Holder& holder : taken) budget.GiveBack(holder, kMiB);
  EXPECT_TRUE(budget.empty());
}

class RegionTableTest : public testing::Test {
 protected:
  static constexpr FabricId kOwner = 1;
  static constexpr uint64_t kBytes = 100;

  ErrorCode Open(RegionKey key, uint64_t offset, Access access, FabricId fabric = kOwner) {
    return regions_.Resolve(fabric, key, offset, 8, access).error;
  }

  const RegionConfig region_{
      .fabric = kOwner,
      .read_key = 2,
      .write_key = 3,
      .mapping = std::make_shared<const Mapping>(Mapping::MapSparse(-1, 4 * kKiB).OrThrow()),
      .size = kBytes};
  Events events_{{}, [](FabricId /*fabric*/, const RouteAddress& /*peer*/) {}};
  ShareTable shares_;
  RegionTable regions_{events_, shares_};
};

TEST_F(RegionTableTest, AKeyOpensOnlyItsOwnBytesToItsOwnFabric) {
  regions_.Add({.fabric = kOwner, .read_key = 2, .write_key = 3}).OrThrow();
  EXPECT_EQ(Open(2, 0, Access::kRead), ErrorCode::kTryAgain);
  regions_.Add(region_).OrThrow();

  const CheckedRange range = regions_.Resolve(kOwner, 3, 92, 8, Access::kWrite);
  ASSERT_TRUE(range.ok());
  EXPECT_EQ(range.data, region_.mapping->data() + 92);
  EXPECT_EQ(range.object->bytes().size(), kBytes);
  EXPECT_EQ(Open(3, 93, Access::kWrite), ErrorCode::kOutOfRange);
  EXPECT_EQ(Open(2, 0, Access::kWrite), ErrorCode::kPermissionDenied);
  EXPECT_EQ(Open(2, 0, Access::kRead, kOwner + 1), ErrorCode::kInvalidKey);
}

TEST_F(RegionTableTest, TheGenerationIsToldFromOutsideTheRegion) {
  regions_.Add(region_).OrThrow();
  region_.fills->generation = 9;
  const CheckedRange word =
      regions_.Resolve(kOwner, 2, RegionOffset::kOfGeneration, 8, Access::kRead);
  ASSERT_TRUE(word.is_generation());
  EXPECT_EQ(*reinterpret_cast<const uint64_t*>(word.data), 9);
  EXPECT_FALSE(regions_.Resolve(kOwner, 2, 0, 8, Access::kRead).is_generation());
}

using RangeResolverTest = RegionTableTest;

TEST_F(RangeResolverTest, ALoanOrAGrantOpensOnlyItsOwnRange) {
  regions_.Add(region_).OrThrow();
  UplinkTable uplinks(UniqueFd(epoll_create1(EPOLL_CLOEXEC)), shares_);
  FakeLibrary library(kOwner);
  std::unique_ptr<Uplink> uplink = uplinks.Prepare(library.Config());
  uplinks.Add(uplink).OrThrow();
  RangeResolver ranges(uplinks, regions_);
  const auto resolve = [&](uint64_t key, uint64_t offset, Access access) {
    return ranges.Resolve(kOwner, {library.id, key, offset, 8}, access);
  };

  const uint64_t loan = library.MakeLoan(region_.write_key, 10, 20);
  const CheckedRange lent = resolve(loan, 12, Access::kRead);
  EXPECT_EQ(lent.data, region_.mapping->data() + 22);
  EXPECT_EQ(lent.opened.data(), region_.mapping->data() + 10);
  EXPECT_EQ(lent.opened.size(), 20);
  EXPECT_EQ(resolve(loan, 13, Access::kRead).error, ErrorCode::kOutOfRange);
  EXPECT_EQ(resolve(loan, 0, Access::kWrite).error, ErrorCode::kInvalidKey);

  const CheckedRange staged = resolve(library.MakeLoan(kStagingKey, 0, 8), 0, Access::kRead);
  ASSERT_TRUE(staged.ok());
  EXPECT_EQ(staged.object->kind(), MemoryKind::kStaging);

  const uint64_t grant = library.OpenWith(region_.write_key, 10, 20, Access::kWrite);
  EXPECT_EQ(resolve(grant, 0, Access::kWrite).data, region_.mapping->data() + 10);
  EXPECT_EQ(resolve(grant, 0, Access::kRead).error, ErrorCode::kPermissionDenied);
}

}  // namespace
}  // namespace weft::gateway
