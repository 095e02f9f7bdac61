#include <sys/mman.h>
#include <sys/resource.h>

#include <list>
#include <set>

#include "dataplane/base/unique_fd.h"
#include "tests/unit/link/efa_fixture.h"
#include "tests/unit/link/station.h"

namespace weft::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

constexpr uint32_t kEfaDatagramSize = 8928;

using DiscoveryTest = EfaTest;

TEST_F(DiscoveryTest, SaysWhyThereIsNoDevice) {
  EXPECT_EQ(DiscoverRdmaDevices().absence, "the kernel has no RDMA support");
  const Discovery found = Discover({{"DEVICES", "0"}});
  EXPECT_EQ(found.absence, "no RDMA device is present");
  EXPECT_EQ(RdmaFabric::Open(found.devices, {}).status().code(), ErrorCode::kNotFound);
}

TEST_F(DiscoveryTest, DescribesThirtyTwoDevices) {
  const Discovery found = Discover({{"DEVICES", "32"}, {"PART_ID", "0xefa2"}});
  ASSERT_THAT(found.OfKind(DeviceKind::kEfa), SizeIs(32));
  std::set<Gid> gids;
  for (const auto& device : found.devices) {
    const DeviceInfo& info = device->info();
    gids.insert(info.gid);
    EXPECT_EQ(info.part_id, 0xefa2);
    EXPECT_EQ(info.max_datagram_size, kEfaDatagramSize);
    EXPECT_TRUE(info.can_read());
    EXPECT_GE(info.numa_node, 0);
    EXPECT_TRUE(std::filesystem::exists(info.sysfs_path + "/ports/1/hw_counters"));
  }
  EXPECT_THAT(gids, SizeIs(32));
}

TEST_F(DiscoveryTest, AnUnusableDeviceCostsOnlyItself) {
  const Discovery found = Discover({{"DEVICES", "8"}, {"OTHER_DEVICES", "2"}, {"RDMA", "none"}});
  ASSERT_THAT(found.devices, SizeIs(8));
  EXPECT_FALSE(found.devices[0]->info().can_read());
  ASSERT_THAT(found.unusable, SizeIs(2));
  EXPECT_EQ(found.unusable[1].name, "rxe1");
  EXPECT_THAT(MessageOf(found.unusable[1].reason), HasSubstr("ports is active"));
}

class RdmaLinkTest : public EfaTest {
 protected:
  Station& Add(const EfaProfile& profile = {}, RdmaOptions options = {}) {
    Station& station = stations_.emplace_back();
    station.fabric = RdmaFabric::Open(Discover(profile).devices, options).OrThrow();
    station.link = station.fabric->OpenLink(0, true).OrThrow();
    return station;
  }

  void PollUntil(const std::function<bool()>& done) {
    RunUntil([&] { std::ranges::for_each(stations_, &Station::Poll); }, done);
  }

  void ExpectDelivery(Station& from, Station& to) {
    const uint32_t number = ++last_number_;
    ASSERT_EQ(from.Send(*from.RouteTo(to), number), SendOutcome::kSent);
    PollUntil([&] { return to.received.contains(number); });
  }

  // Sends to a station that is not polled until the route has been paused twice.
  uint32_t Stall(Station& from, const LinkRoute& route) {
    const uint64_t pauses = from.counters().rnr_pauses.Get();
    uint32_t sent = 0;
    RunUntil(
        [&] {
          while (from.Send(route, sent) == SendOutcome::kSent) ++sent;
          from.Poll();
        },
        [&] { return sent > 64 && from.counters().rnr_pauses.Get() >= pauses + 2; });
    return sent;
  }

  std::list<Station> stations_;
  uint32_t last_number_ = 1'000'000;
};

class LinkProfileTest : public RdmaLinkTest, public ::testing::WithParamInterface<EfaProfile> {};

INSTANTIATE_TEST_SUITE_P(Profiles, LinkProfileTest,
                         ::testing::Values(EfaProfile{}, EfaProfile{{"RDMA", "none"}},
                                           EfaProfile{{"INSTANCE", "p5en"}, {"DEVICES", "1"}},
                                           EfaProfile{{"RNR_RETRY", "0"}},
                                           EfaProfile{{"CQ_EVENTS", "0"}, {"SOURCE_GID", "0"}}));

TEST_P(LinkProfileTest, DeliversEverythingOnceBetweenSleepingThreads) {
  constexpr uint32_t kCount = 3000;
  Station& a = Add(GetParam());
  Station& b = Add(GetParam(), {.receive_buffers = 64});
  EXPECT_TRUE(a.link->reliable());
  const auto route = a.RouteTo(b);
  std::jthread receiver([&] {
    while (b.received.size() < kCount) b.SleepAndPoll();
  });
  std::mt19937_64 random(seed_);
  for (uint32_t number = 0; number < kCount; ++number) {
    const uint32_t size = 4 + random() % (number % 2 == 0 ? 40 : kEfaDatagramSize - 3);
    while (a.Send(*route, number, size) == SendOutcome::kBlocked) a.SleepAndPoll();
  }
  RunUntil([&] { a.Poll(); },
           [&] { return b.link->counters().datagrams_received.Get() == kCount; });
  receiver.join();
  EXPECT_THAT(a.events, IsEmpty());
  EXPECT_GT(Count(0, 0, "inline_sends"), 0);
}

TEST_F(RdmaLinkTest, SpentBuffersArePostedAgainOnceTheyFillAGroup) {
  constexpr uint32_t kBuffers = 64;
  constexpr uint32_t kSpent = 24;
  // A group of 32 is not yet full, and groups of 8 are.
  for (const auto& [groups, posted] : {std::pair(2U, kBuffers - kSpent), std::pair(8U, kBuffers)}) {
    const uint32_t host = stations_.size();
    Station& b = Add({}, {.receive_buffers = kBuffers, .receive_groups = groups});
    Station& a = Add();
    EXPECT_EQ(b.link->receive_buffers(), kBuffers);
    for (uint32_t i = 0; i < kSpent; ++i) ExpectDelivery(a, b);
    b.Poll();
    const auto route = a.RouteTo(b);
    Stall(a, *route);
    const auto taken = [&] { return Count(host, 0, "recv_wrs") - kSpent; };
    RunUntil([&] { a.Poll(); }, [&, least = posted] { return taken() >= least; });
    EXPECT_EQ(taken(), posted);
  }
}

TEST_F(RdmaLinkTest, CutsABurstAndPostsItWithOneDoorbell) {
  Station& a = Add();
  Station& b = Add();
  uint32_t words[] = {1, 0x01010101, 2, 0x02020202, 3};
  OutgoingBurst burst{AsBytes(words), 8};
  const auto route = a.RouteTo(b);
  const uint64_t doorbells = Count(0, 0, "doorbells");
  a.link->Send(route->address(), {&burst, 1});
  PollUntil([&] { return b.received == std::set<uint32_t>{1, 2, 3}; });
  EXPECT_EQ(Count(0, 0, "doorbells"), doorbells + 1);
}

TEST_F(RdmaLinkTest, RefusesWhatItCannotSend) {
  Station& a = Add();
  Station& b = Add();
  const auto route = a.RouteTo(b);
  EXPECT_EQ(a.Send(*route, 1, kEfaDatagramSize + 1), SendOutcome::kTooLarge);

  const uint32_t word = 1;
  OutgoingBurst burst{AsBytes(word), sizeof word};
  a.link->Send(LinkAddress(), {&burst, 1});
  EXPECT_EQ(burst.outcome, SendOutcome::kBlocked);

  ExpectDelivery(a, b);
  EXPECT_THAT(b.received, SizeIs(1));
}

TEST_F(RdmaLinkTest, RefusesBadAddresses) {
  Station& a = Add();
  const RailAddress good = Add().link->local_address().OrThrow();
  for (const auto field : {&RailAddress::queue_pair, &RailAddress::qkey}) {
    RailAddress bad = good;
    bad.*field = 1U << 31;
    EXPECT_EQ(a.link->Connect(bad).status().code(), ErrorCode::kProtocolError);
  }
  RailAddress roce = good;
  roce.kind = DeviceKind::kRoce;
  EXPECT_EQ(a.link->Connect(roce).status().code(), ErrorCode::kInvalidArgument);
  const RailAddress far = Add({{"ZONE", "1"}}).link->local_address().OrThrow();
  EXPECT_THAT(MessageOf(a.link->Connect(far).status()), HasSubstr("another availability zone"));
}

TEST_F(RdmaLinkTest, StalledPeersHoldUpNobodyAndLoseNothing) {
  Station& a = Add({}, {.send_buffers = 128});
  Station& healthy = Add();
  std::vector<std::tuple<Station*, std::shared_ptr<LinkRoute>, uint32_t>> stalled;
  for (int i = 0; i < 3; ++i) {
    Station& peer = Add({}, {.receive_buffers = 64});
    const auto route = a.RouteTo(peer);
    stalled.emplace_back(&peer, route, Stall(a, *route));
  }
  const auto route = a.RouteTo(healthy);
  uint32_t sent = 0;
  RunUntil(
      [&] {
        sent += a.Send(*route, sent) == SendOutcome::kSent;
        a.Poll();
        healthy.Poll();
      },
      [&] { return healthy.received.size() >= 500; });

  for (const auto& peer : stalled) {
    PollUntil([&] { return std::get<0>(peer)->received.size() == std::get<2>(peer); });
  }
  EXPECT_THAT(a.events, IsEmpty());
}

TEST_F(RdmaLinkTest, DroppingAStalledRouteFreesIt) {
  Station& a = Add();
  auto route = a.RouteTo(Add({}, {.receive_buffers = 64}));
  Stall(a, *route);
  const std::weak_ptr<LinkRoute> dropped = std::exchange(route, nullptr);
  RunUntil([&] { a.Poll(); }, [&] { return dropped.expired(); });
}

TEST_F(RdmaLinkTest, ResendsWhatThePeerWasNotReadyFor) {
  Station& a = Add();
  Station& b = Add();
  for (const uint32_t error : {10, 14}) {
    control_.InjectError({0, 0}, error, 5);
    const auto route = a.RouteTo(b);
    ASSERT_EQ(a.Send(*route, error), SendOutcome::kSent);
    // Only the link's own timer can end these sleeps.
    while (a.counters().errors[error].Get() < 5) a.SleepAndPoll();
    PollUntil([&] { return b.received.contains(error); });
  }
  EXPECT_THAT(a.events, IsEmpty());
}

struct RouteError {
  uint32_t vendor_code;
  ErrorCode code;
};

TEST_F(RdmaLinkTest, OtherErrorsFailOnlyTheirRoute) {
  using enum ErrorCode;
  constexpr RouteError kErrors[] = {
      {3, kInternal},       {4, kInternal},         {5, kInternal},         {6, kInternal},
      {7, kInvalidKey},     {8, kPeerGone},         {9, kPeerGone},         {11, kProtocolError},
      {12, kProtocolError}, {13, kPeerUnreachable}, {15, kPeerUnreachable}, {18, kProtocolError},
      {77, kProtocolError}};
  Station& a = Add();
  Station& b = Add();
  for (const RouteError& error : kErrors) {
    SCOPED_TRACE(error.vendor_code);
    const auto route = a.RouteTo(b);
    control_.InjectError({0, 0}, error.vendor_code);
    ASSERT_EQ(a.Send(*route, error.vendor_code), SendOutcome::kSent);
    PollUntil([&] { return !a.events.empty(); });
    EXPECT_EQ(a.Send(*route, 0), SendOutcome::kBlocked);
    ExpectDelivery(a, b);
    const std::vector<LinkEvent> events = std::exchange(a.events, {});
    ASSERT_THAT(events, SizeIs(1));
    EXPECT_EQ(events[0].route, route);
    EXPECT_EQ(events[0].cause.code(), error.code);
    EXPECT_THAT(MessageOf(events[0].cause),
                HasSubstr("EFA error " + std::to_string(error.vendor_code)));
    EXPECT_EQ(a.counters().errors[std::min<size_t>(error.vendor_code, 19)].Get(), 1);
  }
  EXPECT_EQ(a.counters().rebuilds.Get(), 0);
}

TEST_F(RdmaLinkTest, APeerThatNeverAnswersPointsAtTheSecurityGroup) {
  Station& a = Add();
  const auto route = a.RouteTo(Add());
  control_.Silence({0, 0}, 1);
  a.Send(*route, 1);
  while (a.events.empty()) a.SleepAndPoll();
  EXPECT_THAT(MessageOf(a.events[0].cause), HasSubstr("security group"));
}

TEST_F(RdmaLinkTest, RebuildsAFailedQueuePairWithANewQkey) {
  Station& a = Add({{"LOCAL_ERRORS", "kill"}});
  Station& b = Add();
  // 0 stands for a failure while nothing is being sent.
  for (const uint32_t error : {0, 1, 2, 5}) {
    SCOPED_TRACE(error);
    const RailAddress before = a.link->local_address().OrThrow();
    const auto route = a.RouteTo(b);
    if (error == 0) {
      control_.KillQps({0, 0});
    } else {
      control_.InjectError({0, 0}, error);
      a.Send(*route, error);
    }
    while (a.events.empty() || a.events.back().kind != LinkEvent::Kind::kQueuePairRebuilt)
      a.SleepAndPoll();
    EXPECT_EQ(a.events.rbegin()[1].kind, LinkEvent::Kind::kQueuePairFailed);
    a.events.clear();
    EXPECT_NE(a.link->local_address()->qkey, before.qkey);
    EXPECT_EQ(a.Send(*route, 0), SendOutcome::kBlocked);
    ExpectDelivery(a, b);
    ExpectDelivery(b, a);
  }
  EXPECT_EQ(a.counters().rebuilds.Get(), 4);
  EXPECT_EQ(Count(0, 0, "qps"), 1);
}

TEST_F(RdmaLinkTest, EvictsOnlyUnusedAddressHandles) {
  Station& device_limit = Add({{"MAX_AH", "2"}});
  Station& own_limit = Add({}, {.max_address_handles = 2});
  Station* peers[] = {&Add(), &Add(), &Add()};
  for (Station* a : {&device_limit, &own_limit}) {
    const auto first = a->RouteTo(*peers[0]);
    const auto first_again = a->RouteTo(*peers[0]);
    auto second = a->RouteTo(*peers[1]);
    EXPECT_EQ(a->link->Connect(*peers[2]->link->local_address()).status().code(),
              ErrorCode::kResourceExhausted);
    second.reset();
    ExpectDelivery(*a, *peers[2]);
    ASSERT_EQ(a->Send(*first, ++last_number_), SendOutcome::kSent);
    PollUntil([&] { return peers[0]->received.contains(last_number_); });
  }
}

TEST_F(RdmaLinkTest, FitsItsBuffersToTheMemlockLimitOrNamesIt) {
  rlimit before{};
  ASSERT_EQ(prlimit(0, RLIMIT_MEMLOCK, nullptr, &before), 0);
  const rlimit low{64 * kKiB, before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &low), 0);
  const auto fabric = RdmaFabric::Open(Discover({{"MEMLOCK", "rlimit"}}).devices, {}).OrThrow();
  // The model shows the limit only while this is set, and Discover unsets it.
  setenv("WEFT_EFA_MODEL_MEMLOCK", "rlimit", 1);
  const Status refusal = fabric->OpenLink(0, true).status();
  unsetenv("WEFT_EFA_MODEL_MEMLOCK");
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &before), 0);
  EXPECT_EQ(refusal.code(), ErrorCode::kResourceExhausted);
  EXPECT_THAT(MessageOf(refusal), AllOf(HasSubstr("is 64 KiB"), HasSubstr("at least 1120 KiB"),
                                        HasSubstr("ulimit -l")));

  Station& tight = Add({{"MEMLOCK", "2000000"}});
  ExpectDelivery(tight, Add());
}

}  // namespace
}  // namespace weft::testing
