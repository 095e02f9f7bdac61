// Needs a RoCE device, so tests/system/rdma runs it in a guest.
#include "tests/unit/link/station.h"

namespace weft::testing {
namespace {

class VerbsLinkTest : public ::testing::Test {
 protected:
  void SetUp() override {
    const RdmaDevices devices = DiscoverRdmaDevices().OfKind(DeviceKind::kRoce);
    ASSERT_FALSE(devices.empty());
    for (Station* station : {&a_, &b_}) {
      station->fabric = RdmaFabric::Open(devices, {}).OrThrow();
      station->link = station->fabric->OpenLink(0, true).OrThrow();
    }
  }

  Station a_;
  Station b_;
};

TEST_F(VerbsLinkTest, ChoosesTheRoutableGidAndOffersNoReads) {
  EXPECT_TRUE(GidToString(a_.link->device().info().gid).starts_with("::ffff:"));
  EXPECT_FALSE(a_.link->reliable());
  EXPECT_FALSE(a_.fabric->reading_rails());
}

// Often enough to go round every queue several times, and never so many at once that UD drops one.
TEST_F(VerbsLinkTest, CarriesEverySizeToASleepingReceiver) {
  const auto route = a_.RouteTo(b_);
  const size_t largest = a_.link->MaxDatagramSize(route->address());
  EXPECT_EQ(a_.Send(*route, 0, largest + 1), SendOutcome::kTooLarge);
  for (uint32_t number = 0; number < 4096;) {
    for (int i = 0; i < 32; ++i, ++number) {
      while (a_.Send(*route, number, 4 + number % (largest - 3)) == SendOutcome::kBlocked) {
        a_.SleepAndPoll();
      }
    }
    while (b_.received.size() < number) b_.SleepAndPoll();
    b_.Poll();  // Gives the last buffers back to the device.
  }
  EXPECT_EQ(b_.link->counters().bytes_received.Get(), a_.link->counters().bytes_sent.Get());
  EXPECT_TRUE(a_.events.empty());
  EXPECT_TRUE(b_.events.empty());
}

}  // namespace
}  // namespace weft::testing
