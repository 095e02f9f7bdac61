#include "service/resources/catalog/profiles.h"

#include <gtest/gtest.h>

#include "dataplane/formats/endpoint_profile.h"

namespace weft::resources {
namespace {

constexpr FabricId kId = 1;

std::shared_ptr<Mapping> NewPage() {
  const UniqueFd file = CreateSealedMemory("uplink", 4 * kKiB).OrThrow();
  return std::make_shared<Mapping>(Mapping::Map(file.get(), 4 * kKiB).OrThrow());
}

EndpointProfile::Cost& SendsIn(const Mapping& page, Meter meter = Meter::kCpuCycles) {
  return EndpointProfile::In(page)
      .costs[static_cast<size_t>(meter)][static_cast<size_t>(CallKind::kSend)];
}

TEST(ProfilesTest, MetersAreNeverAddedToEachOther) {
  Profiles profiles;
  profiles.SetFabric(kId, "f", true);
  const auto page = NewPage();
  profiles.AddEndpoint(kId, 1, page);
  for (const Meter meter : {Meter::kCpuCycles, Meter::kClock}) {
    SendsIn(*page, meter).calls.Add(2);
    SendsIn(*page, meter).ticks.Add(meter == Meter::kClock ? 30 : 90);
  }
  const std::vector<ProfileReport::Row> rows = profiles.Report(kId).rows;
  ASSERT_EQ(rows.size(), 2U);
  const auto fields = [](const ProfileReport::Row& row) {
    return std::tuple(row.operation, row.counter, row.unit, row.calls, row.total);
  };
  EXPECT_EQ(fields(rows[0]), fields({"send", "cpu-cycles", "cycles", 2, 90}));
  EXPECT_EQ(fields(rows[1]), fields({"send", "clock", "nanoseconds", 2, 30}));
}

TEST(ProfilesTest, TotalsNeitherFallNorWrapWhateverAProgramWrites) {
  Profiles profiles;
  profiles.SetFabric(kId, "f", true);
  const auto honest = NewPage();
  const auto lying = NewPage();
  profiles.AddEndpoint(kId, 1, honest);
  profiles.AddEndpoint(kId, 2, lying);
  SendsIn(*honest).calls.Set(5);
  SendsIn(*lying).calls.Set(10);
  EXPECT_EQ(profiles.Report(kId).rows.at(0).calls, 15U);
  SendsIn(*lying).calls.Set(0);
  EXPECT_EQ(profiles.Report(kId).rows.at(0).calls, 15U);
  SendsIn(*lying).calls.Set(UINT64_MAX);
  EXPECT_EQ(profiles.Report(kId).rows.at(0).calls, UINT64_MAX);
}

TEST(ProfilesTest, AnEndpointThatResumesAfterItWasTurnedOffStopsCounting) {
  Profiles profiles;
  profiles.SetFabric(kId, "f", false);
  const auto page = NewPage();
  EndpointProfile::In(*page).wanted = 1;
  profiles.AddEndpoint(kId, 1, page);
  EXPECT_EQ(EndpointProfile::In(*page).wanted, 0U);
}

}  // namespace
}  // namespace weft::resources
