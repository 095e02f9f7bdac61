// Atomics and their sessions, between two gateways and within one.
#include "dataplane/gateway/bulk/atomic_sessions.h"
#include "tests/unit/gateway/fixture.h"

namespace weft {
namespace {

using enum ErrorCode;
using gateway::AtomicSessions;

constexpr uint64_t kTargetBytes = 64 * kKiB;
constexpr AtomicSpec kFetchAdd{.fetches = 1};

template <typename T>
std::string BytesOf(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

struct Reply {
  bool operator==(const Reply&) const = default;

  ErrorCode error = kOk;
  std::vector<uint64_t> values;
};

void PrintTo(const Reply& reply, std::ostream* out) {
  *out << ErrorCodeName(reply.error) << testing::PrintToString(reply.values);
}

class AtomicTest : public PollerTest, public testing::WithParamInterface<Transport> {
 protected:
  AtomicTest() {
    EXPECT_EQ(ftruncate(file_.get(), kTargetBytes), 0);
    region_.mapping = MapFile(file_, kTargetBytes);
    far()->AddRegion(region_).OrThrow();
    library_.Attach(*a_);
    command_.route = library_.OpenRoute(far()->advertised_address());
    EXPECT_EQ(Add(0), Reply{kOutcomeUnknown});
    command_.session = named_session_;
  }

  bool is_local() const { return GetParam() == Transport::kShm; }
  std::unique_ptr<Node>& far() { return is_local() ? a_ : b_; }
  uint64_t& word(size_t index = 0) const { return region_.mapping->At<uint64_t>(8 * index); }
  uint64_t sessions() { return far()->GetStats().atomic_sessions; }

  Reply Send(AtomicSpec spec, const std::vector<RemoteRange>& ranges,
             const std::vector<uint64_t>& input) {
    ++command_.id;
    command_.spec = spec;
    command_.ranges = ranges.size();
    library_.Write(UplinkKind::kAtomic, command_, BytesOf(ranges) + BytesOf(input));
    const Received received = library_.Expect(UplinkKind::kAtomicDone);
    const auto result = received.As<AtomicResult>();
    EXPECT_EQ(result.id, command_.id);
    named_session_ = result.session;
    Reply reply{result.error, std::vector<uint64_t>((received.bytes.size() - sizeof result) / 8)};
    std::copy(received.bytes.begin() + sizeof result, received.bytes.end(),
              reinterpret_cast<char*>(reply.values.data()));
    return reply;
  }
  // Adds 1 to the first word.
  Reply Add(uint64_t serial) {
    command_.serial = serial;
    return Send(kFetchAdd, {{0, 8, region_.write_key}}, {1});
  }
  // With the next serial.
  Reply Apply(AtomicSpec spec, const std::vector<RemoteRange>& ranges,
              const std::vector<uint64_t>& input) {
    command_.settled = command_.serial;
    Reply reply = Send(spec, ranges, input);
    if (reply.error != kTryAgain) ++command_.serial;
    return reply;
  }

  void RestartTarget(bool with_sessions) {
    const IpPort address = far()->advertised_address();
    far()->Stop();
    const std::string saved = far()->SaveAtomicSessions();
    End(far());
    Node& next = Start(far(), address);
    next.AddRegion(region_).OrThrow();
    if (is_local()) next.ReserveEndpoint(kFabric, library_.id);
    if (with_sessions) next.RestoreAtomicSessions(saved).OrThrow();
    next.Serve();
    if (is_local()) {
      library_.Attach(next);
      command_.route = library_.OpenRoute(address);
    } else {
      library_.Expect(UplinkKind::kRouteDown);
      command_.route = library_.Expect(UplinkKind::kRouteUp).As<RouteNotice>().route;
    }
  }

  const UniqueFd file_{memfd_create("region", MFD_CLOEXEC)};
  RegionConfig region_{.fabric = kFabric,
                       .read_key = RandomId(),
                       .write_key = RandomId(),
                       .size = kTargetBytes,
                       .guarded = true};
  FakeLibrary library_;
  AtomicCommand command_;
  uint64_t named_session_ = 0;
};

INSTANTIATE_TEST_SUITE_P(Routes, AtomicTest, testing::Values(Transport::kUdp, Transport::kShm),
                         [](const auto& info) { return std::string(TransportName(info.param)); });

TEST_P(AtomicTest, EachSerialIsExecutedOnceAndInOrder) {
  EXPECT_NE(command_.session, 0);
  EXPECT_EQ(word(), 0);
  EXPECT_EQ(Add(1), Reply{kTryAgain});
  EXPECT_EQ(Add(0), (Reply{kOk, {0}}));
  EXPECT_EQ(Add(1), (Reply{kOk, {1}}));
  EXPECT_EQ(Add(0), (Reply{kOk, {0}}));
  command_.settled = 10;
  EXPECT_EQ(Add(10), (Reply{kOk, {2}}));
  command_.settled = 0;
  EXPECT_EQ(Add(1), Reply{kInvalidArgument});
  ++command_.session;
  EXPECT_EQ(Add(11), Reply{kOutcomeUnknown});
  EXPECT_EQ(named_session_, command_.session - 1);
  EXPECT_EQ(word(), 3);
}

TEST_P(AtomicTest, NoMoreResultsAreKeptThanTheWindowHolds) {
  for (uint64_t serial = 0; serial <= kAtomicWindow; ++serial) ASSERT_EQ(Add(serial).error, kOk);
  EXPECT_EQ(Add(kAtomicWindow + 1), Reply{kTryAgain});
  command_.settled = 1;
  EXPECT_EQ(Add(kAtomicWindow + 1), (Reply{kOk, {kAtomicWindow + 1}}));
}

TEST_P(AtomicTest, AnsweredAtomicsMakeRoomForMoreCommands) {
  for (size_t i = 0; i <= kMaxCommands; ++i) {
    ASSERT_EQ(Apply({}, {{0, 8, region_.write_key}}, {1}), Reply{});
  }
  EXPECT_EQ(word(), kMaxCommands + 1);
}

TEST_P(AtomicTest, ListsTakeTheirOperandsInOrder) {
  word(1) = 10, word(2) = 20, word(7) = 70;
  const RegionKey key = region_.write_key;
  EXPECT_EQ(Apply({AtomicOp::kSwapIfEqual, DataType::kUint64, 1},
                  {{56, 8, key}, {0, 0, key}, {8, 16, key}}, {71, 11, 21, 70, 0, 20}),
            (Reply{kOk, {70, 10, 20}}));
  EXPECT_EQ(
      Apply({AtomicOp::kRead, DataType::kUint64, 1}, {{8, 16, region_.read_key}, {56, 8, key}}, {}),
      (Reply{kOk, {10, 21, 71}}));
  const std::vector<uint64_t> ones(kMaxAtomicBytes / 8, 1);
  EXPECT_EQ(Apply(kFetchAdd, {{4096, kMaxAtomicBytes, key}}, ones),
            (Reply{kOk, std::vector<uint64_t>(ones.size())}));
  EXPECT_EQ(word(512 + ones.size() - 1), 1);
}

TEST_P(AtomicTest, OneBadRangeChangesNothingAndIsCounted) {
  const RegionKey key = region_.write_key;
  const RemoteRange good{0, 8, key};
  const std::pair<RemoteRange, ErrorCode> cases[] = {{{8, 8, 42}, kInvalidKey},
                                                     {{8, 8, region_.read_key}, kPermissionDenied},
                                                     {{kTargetBytes, 8, key}, kOutOfRange},
                                                     {{UINT64_MAX - 7, 8, key}, kOutOfRange},
                                                     {{4, 8, key}, kInvalidArgument},
                                                     {{8, 16, key}, kInvalidArgument},
                                                     {{8, UINT64_MAX - 7, key}, kInvalidArgument}};
  for (const auto& [bad, error] : cases) {
    EXPECT_EQ(Apply(kFetchAdd, {good, bad}, {1, 1}), Reply{error});
  }
  for (const AtomicSpec spec : {AtomicSpec{AtomicOp::kBitOr, DataType::kDouble},
                                AtomicSpec{AtomicOp{99}}, AtomicSpec{.type = DataType{99}}}) {
    EXPECT_EQ(Apply(spec, {good}, {1}), Reply{kInvalidArgument});
  }
  EXPECT_EQ(Apply({}, {good, good, good, good, good}, {1, 1, 1, 1, 1}), Reply{kInvalidArgument});
  EXPECT_EQ(word(), 0);
  EXPECT_EQ(Refusals(*far(), false, kOutOfRange), 2);
  EXPECT_EQ(Refusals(*far(), false, kInvalidArgument), 7);
  EXPECT_EQ(Apply(kFetchAdd, {good}, {1}), (Reply{kOk, {0}}));
}

TEST_P(AtomicTest, GrantsAllowWhatTheirRightsDo) {
  FakeLibrary owner;
  owner.Attach(*far());
  command_.remote_endpoint = owner.id;
  const auto grant = [&](Access access, uint64_t offset = 16) {
    return std::vector<RemoteRange>{{8, 8, owner.OpenWith(region_.write_key, offset, 16, access)}};
  };
  EXPECT_EQ(Apply({}, grant(Access::kWrite), {5}), Reply{});
  EXPECT_EQ(Apply({}, grant(Access::kRead), {5}), Reply{kPermissionDenied});
  EXPECT_EQ(Apply(kFetchAdd, grant(Access::kWrite), {5}), Reply{kPermissionDenied});
  EXPECT_EQ(Apply(kFetchAdd, grant(Access::kReadWrite, 17), {5}), Reply{kInvalidArgument});
  const auto both = grant(Access::kReadWrite);
  EXPECT_EQ(Apply(kFetchAdd, both, {5}), (Reply{kOk, {5}}));
  owner.Revoke(both[0].key);
  EXPECT_EQ(Apply(kFetchAdd, both, {5}), Reply{kInvalidKey});
  EXPECT_EQ(Apply({AtomicOp::kRead, DataType::kUint64, 1},
                  {{0, 8, owner.MakeLoan(region_.write_key, 0, 8)}}, {}),
            Reply{kInvalidKey});
  far()->RemoveEndpoint(owner.id);
  EXPECT_EQ(Apply({}, grant(Access::kWrite), {5}), Reply{kPeerGone});
  owner.capabilities = Capabilities::kRma;
  owner.Attach(*far());
  EXPECT_EQ(Apply({}, grant(Access::kWrite), {5}), Reply{kPermissionDenied});
  EXPECT_EQ(word(3), 10);
}

TEST_P(AtomicTest, ReservedRegionHoldsTheSerialBack) {
  far()->RemoveRegion(region_.write_key);
  far()->ReserveRegion(kFabric, region_.read_key, region_.write_key);
  EXPECT_EQ(Add(0), Reply{kTryAgain});
  far()->AddRegion(region_).OrThrow();
  EXPECT_EQ(Add(1), Reply{kTryAgain});
  EXPECT_EQ(Add(0), (Reply{kOk, {0}}));
}

TEST_P(AtomicTest, TruncatedRegionIsDataLoss) {
  ASSERT_EQ(ftruncate(file_.get(), 4 * kKiB), 0);
  EXPECT_EQ(
      Apply({}, {{0, 8, region_.write_key}, {kTargetBytes - 8, 8, region_.write_key}}, {1, 1}),
      Reply{kDataLoss});
  EXPECT_EQ(word(), 0);
}

TEST_P(AtomicTest, SavedSessionsOutlastARestartAndLostOnesSaySo) {
  EXPECT_EQ(Add(0), (Reply{kOk, {0}}));
  RestartTarget(/*with_sessions=*/true);
  EXPECT_EQ(Add(0), (Reply{kOk, {0}}));
  EXPECT_EQ(Add(1), (Reply{kOk, {1}}));
  RestartTarget(/*with_sessions=*/false);
  EXPECT_EQ(Add(1), Reply{kOutcomeUnknown});
  command_.session = named_session_;
  command_.settled = 2;
  EXPECT_EQ(Add(2), (Reply{kOk, {2}}));
}

TEST_P(AtomicTest, SessionBelongsToItsEndpointAndGoesWithIt) {
  FakeLibrary other;
  other.Attach(*a_);
  AtomicCommand borrowed = command_;
  borrowed.route = other.OpenRoute(far()->advertised_address());
  other.Write(UplinkKind::kAtomic, borrowed,
              BytesOf<RemoteRange>({{0, 8, region_.write_key}}) + BytesOf<uint64_t>({1}));
  EXPECT_EQ(other.Expect(UplinkKind::kAtomicDone).As<AtomicResult>().error, kOutcomeUnknown);
  EXPECT_EQ(sessions(), 2);
  a_->RemoveEndpoint(other.id);
  EXPECT_TRUE(Eventually([&] { return sessions() == 1; }));
  EXPECT_EQ(Add(0), (Reply{kOk, {0}}));
}

TEST_P(AtomicTest, SessionGoesIfItsEndpointDiedWhileItsGatewayWasDown) {
  a_->Stop();
  const std::string saved = a_->SaveAtomicSessions();
  End(a_);
  Start(a_, address_a_);
  if (is_local()) a_->RestoreAtomicSessions(saved).OrThrow();
  a_->Serve();
  a_->Ping(kFabric, address_b_, kPatience).OrThrow();
  EXPECT_TRUE(Eventually([&] { return sessions() == 0; }));
}

TEST_P(AtomicTest, StaleRouteAsksForARepeat) {
  ++command_.route;
  EXPECT_EQ(Add(0), Reply{kTryAgain});
  EXPECT_EQ(word(), 0);
}

TEST(AtomicSessionsTest, BoundsEvictTheLongestIdleOfTheSameFabric) {
  AtomicSessions sessions({.sessions = 3, .value_bytes = 100});
  // All are on shard number 0.
  const auto sender = [](EndpointId number) {
    return AtomicSessions::Sender{{}, number * kShardNumbers};
  };
  const auto senders = [&](FabricId fabric) {
    std::vector<EndpointId> numbers = sessions.EndpointsOf(fabric, {});
    for (EndpointId& number : numbers) number /= kShardNumbers;
    return numbers;
  };
  const auto use = [&](EndpointId endpoint, size_t bytes) {
    sessions.Record(kFabric, sessions.Use(kFabric, sender(endpoint)),
                    {kOk, std::string(bytes, 'v')});
  };
  sessions.Use(kOtherFabric, sender(9));
  for (const EndpointId endpoint : {1, 2, 3, 1, 4}) use(endpoint, 10);
  EXPECT_THAT(senders(kFabric), testing::ElementsAre(1, 3, 4));
  use(4, 70);
  EXPECT_THAT(senders(kFabric), testing::ElementsAre(1, 4));
  sessions.Settle(kFabric, sessions.Use(kFabric, sender(4)), 2);
  use(5, 80);
  EXPECT_THAT(senders(kFabric), testing::ElementsAre(1, 4, 5));
  EXPECT_THAT(senders(kOtherFabric), testing::ElementsAre(9));
}

TEST(AtomicSessionsTest, AnyDamageToTheSavedFormRestoresNothing) {
  AtomicSessions sessions({});
  sessions.Record(kFabric, sessions.Use(kFabric, {{}, 1}), {kOk, "12345678"});
  sessions.Record(kFabric, sessions.Use(kFabric, {{}, 2}), {kInvalidKey});
  const std::string saved = sessions.Save();
  const auto keep = [](FabricId, const AtomicSessions::Sender&) { return true; };
  AtomicSessions next({});
  for (size_t at = 0; at < saved.size(); ++at) {
    std::string changed = saved;
    changed[at] ^= 1;
    EXPECT_FALSE(next.Restore(changed, keep).ok()) << at;
    EXPECT_FALSE(next.Restore(saved.substr(0, at), keep).ok()) << at;
  }
  EXPECT_EQ(next.size(), 0);
  ASSERT_TRUE(next.Restore(saved, keep).ok());
  EXPECT_EQ(next.Save(), saved);
}

}  // namespace
}  // namespace weft
