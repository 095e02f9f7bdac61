// Commands and transfers, each between two gateways and within one.
#include "dataplane/base/bus_guard.h"
#include "dataplane/formats/list_records.h"
#include "tests/unit/gateway/fixture.h"

namespace weft {
namespace {

using enum ErrorCode;

constexpr uint64_t kSize = 3 * kMiB + 17;

std::string Packed(const std::vector<Stride>& strides) {
  return {reinterpret_cast<const char*>(strides.data()), strides.size() * sizeof(Stride)};
}

std::string Gathered(std::string_view bytes, const std::vector<Stride>& strides) {
  std::string gathered;
  for (const auto& [start, size, step, count] : strides) {
    for (uint64_t i = 0; i < count; ++i) gathered += bytes.substr(start + i * step, size);
  }
  return gathered;
}

struct TestRegion {
  std::string_view bytes() const {
    return {reinterpret_cast<const char*>(config.mapping->data()), config.size};
  }
  void Truncate() const { ASSERT_EQ(ftruncate(file.get(), 4 * kKiB), 0); }

  UniqueFd file;
  RegionConfig config;
  RegionKey key = 0;  // Read-write.
};

class CopyTest : public PollerTest, public testing::WithParamInterface<Transport> {
 public:
  CopyTest() {
    library_.Attach(*a_);
    route_ = library_.OpenRoute(far().advertised_address());
  }

  Node& far() { return GetParam() == Transport::kShm ? *a_ : *b_; }

  TestRegion AddRegion(Node& poller, const char* domain, FabricId fabric = kFabric) {
    TestRegion region{.file = UniqueFd(memfd_create("region", MFD_CLOEXEC)), .key = RandomId()};
    EXPECT_EQ(ftruncate(region.file.get(), RegionFileSize(kSize)), 0);
    region.config = {.fabric = fabric,
                     .domain = domain,
                     .read_key = RandomId(),
                     .write_key = region.key,
                     .mapping = MapFile(region.file, RegionFileSize(kSize)),
                     .size = kSize,
                     .guarded = true};
    for (uint64_t at = 0; at < kSize; at += 8) region.config.mapping->At<uint64_t>(at) = random_();
    poller.AddRegion(region.config).OrThrow();
    return region;
  }

  CopyCommand Whole(uint64_t local_key, uint64_t remote_key, uint64_t length = kSize) const {
    return {.route = route_,
            .length = length,
            .local_key = local_key,
            .remote_endpoint = grantor_,
            .remote_key = remote_key};
  }
  ErrorCode Pull(RegionKey key, uint64_t offset, uint64_t length) {
    CopyCommand command = Whole(kStagingKey, key, length);
    command.remote_offset = offset;
    return library_.Run(UplinkKind::kPull, command);
  }
  ErrorCode Push(RegionKey key, uint64_t offset, uint64_t length) {
    CopyCommand command = Whole(library_.MakeLoan(near_.key, 0, kSize), key, length);
    command.remote_offset = offset;
    return library_.Run(UplinkKind::kPush, command);
  }
  ErrorCode Write(RegionKey key, uint64_t offset, uint64_t length) {
    return library_.Run(UplinkKind::kWrite,
                        WriteCommand{.route = route_,
                                     .remote_endpoint = grantor_,
                                     .remote_key = key,
                                     .remote_offset = offset},
                        std::string(length, 'w'));
  }
  // An empty side is one range.
  ErrorCode Listed(UplinkKind kind, CopyCommand command, const std::vector<Stride>& source,
                   const std::vector<Stride>& destination) {
    library_.Write(UplinkKind::kList,
                   ListHeader{.source_strides = static_cast<uint32_t>(source.size()),
                              .destination_strides = static_cast<uint32_t>(destination.size())},
                   Packed(source) + Packed(destination));
    command.has_lists = 1;
    return library_.Run(kind, command);
  }
  RegionCopy TransferOf(RegionCopy::Direction direction) {
    return {.direction = direction,
            .fabric = kFabric,
            .peer = far().advertised_address(),
            .local_key = near_.key,
            .remote_key = far_.key,
            .length = kSize};
  }
  ErrorCode Transfer(const RegionCopy& copy) {
    std::promise<Status> done;
    a_->Copy(copy, [&](Status status) { done.set_value(std::move(status)); });
    return Await(done).code();
  }
  uint64_t Counted(Node& poller, std::string_view domain, Operation operation) {
    for (const TransferStats& stats : poller.GetStats().transfers) {
      if (stats.domain == domain && stats.operation == operation && stats.transport == GetParam()) {
        return stats.bytes;
      }
    }
    return 0;
  }

 protected:
  FakeLibrary library_;
  TestRegion near_ = AddRegion(*a_, "near");
  TestRegion far_ = AddRegion(far(), "far");
  RouteId route_ = 0;
  EndpointId grantor_ = 0;  // Once it is set, remote keys are this endpoint's.
};

INSTANTIATE_TEST_SUITE_P(Routes, CopyTest, testing::Values(Transport::kUdp, Transport::kShm),
                         [](const auto& info) { return std::string(TransportName(info.param)); });

TEST_P(CopyTest, PullsARegionIntoARegionAndIntoStaging) {
  EXPECT_EQ(library_.Run(UplinkKind::kPull, Whole(near_.key, far_.config.read_key)), kOk);
  EXPECT_TRUE(near_.bytes() == far_.bytes());
  EXPECT_EQ(Pull(far_.key, 5, 1000), kOk);
  EXPECT_EQ(std::memcmp(library_.layout.staging().data(), &far_.bytes()[5], 1000), 0);
  EXPECT_EQ(library_.layout.staging()[1000], std::byte{0});
}

TEST_P(CopyTest, PushAndWriteAreDoneWhenTheBytesAreThere) {
  EXPECT_EQ(Push(far_.key, 1, kSize - 1), kOk);
  EXPECT_TRUE(far_.bytes().substr(1) == near_.bytes().substr(0, kSize - 1));
  EXPECT_EQ(Write(far_.key, kSize - kMaxInlineWrite, kMaxInlineWrite), kOk);
  EXPECT_EQ(far_.bytes().substr(kSize - kMaxInlineWrite), std::string(kMaxInlineWrite, 'w'));
}

TEST_P(CopyTest, ListsOnBothSidesNeedNotBeCutAlike) {
  const std::vector<Stride> here = {{7, 3, 5, 100000}, {2 * kMiB, 200000, 0, 1}};
  const std::vector<Stride> there = {{kSize - 1000, 1000, -uint64_t{4099}, 499}, {0, 1, 2, 1000}};
  const std::string before(near_.bytes());
  EXPECT_EQ(Listed(UplinkKind::kPull, Whole(near_.key, far_.key, 500000), there, here), kOk);
  EXPECT_TRUE(Gathered(near_.bytes(), here) == Gathered(far_.bytes(), there));
  const std::vector<Stride> gaps = {{10, 2, 5, 100000}};
  EXPECT_TRUE(Gathered(near_.bytes(), gaps) == Gathered(before, gaps));

  const uint64_t loan = library_.MakeLoan(near_.key, 1, kSize - 1);
  EXPECT_EQ(Listed(UplinkKind::kPush, Whole(loan, far_.key, 500000), here, there), kOk);
  EXPECT_TRUE(Gathered(near_.bytes().substr(1), here) == Gathered(far_.bytes(), there));
}

TEST_P(CopyTest, AListThatIsWrongAnywhereChangesNothing) {
  const std::string near_before(near_.bytes());
  const std::string far_before(far_.bytes());
  const std::vector<Stride> beyond = {{0, 8, 16, 7}, {kSize - 7, 8, 0, 1}};
  const std::vector<Stride> too_many_bytes = {{0, 8, 16, 9}};
  for (const UplinkKind kind : {UplinkKind::kPull, UplinkKind::kPush}) {
    const bool pulls = kind == UplinkKind::kPull;
    CopyCommand command =
        Whole(pulls ? near_.key : library_.MakeLoan(near_.key, 0, kSize), far_.key, 64);
    for (const std::vector<Stride>& list : {beyond, too_many_bytes}) {
      EXPECT_EQ(Listed(kind, command, list, {}), kOutOfRange);
      EXPECT_EQ(Listed(kind, command, {}, list), kOutOfRange);
    }
    // The lists served one command, and are gone.
    command.has_lists = 1;
    EXPECT_EQ(library_.Run(kind, command), kTryAgain);
    command.has_lists = 0;
    command.remote_extent = kSize + 1;
    EXPECT_EQ(library_.Run(kind, command), kOutOfRange);
  }
  const WriteCommand write{.route = route_, .strides = 2, .remote_key = far_.key};
  const std::vector<Stride> overflowing = {{0, 8, 0, 7}, {8, 4, uint64_t{1} << 63, 2}};
  for (const std::vector<Stride>& list : {beyond, overflowing}) {
    EXPECT_EQ(library_.Run(UplinkKind::kWrite, write, Packed(list) + std::string(64, 'w')),
              kOutOfRange);
  }
  EXPECT_TRUE(near_.bytes() == near_before && far_.bytes() == far_before);
}

TEST_P(CopyTest, LoanIsReadableOnlyWithinItsRangeAndWhileItStands) {
  FakeLibrary owner;
  owner.Attach(far());
  CopyCommand command = Whole(near_.key, owner.MakeLoan(far_.key, 100, 50), 40);
  command.remote_endpoint = owner.id;
  command.remote_offset = 10;
  EXPECT_EQ(library_.Run(UplinkKind::kPull, command), kOk);
  EXPECT_EQ(near_.bytes().substr(0, 40), far_.bytes().substr(110, 40));
  command.length = 41;
  EXPECT_EQ(library_.Run(UplinkKind::kPull, command), kOutOfRange);

  owner.layout.loan(command.remote_key).key = 0;
  owner.Write(UplinkKind::kFence, CommandId{1});
  EXPECT_EQ(owner.Expect(UplinkKind::kDone).As<CommandResult>().error, kOk);
  EXPECT_EQ(library_.Run(UplinkKind::kPull, command), kInvalidKey);
  command.remote_key = 0;
  EXPECT_EQ(library_.Run(UplinkKind::kPull, command), kInvalidKey);
  far().RemoveEndpoint(owner.id);
  EXPECT_EQ(library_.Run(UplinkKind::kPull, command), kPeerGone);
}

TEST_P(CopyTest, GrantOpensItsRangeAndCountsFromItsStart) {
  FakeLibrary owner;
  owner.Attach(far());
  grantor_ = owner.id;
  constexpr uint64_t kLength = kSize - 200;
  const std::string before(far_.bytes());
  const uint64_t grant = owner.OpenWith(far_.key, 100, kLength, Access::kReadWrite);
  EXPECT_EQ(Pull(grant, 1, kLength - 1), kOk);
  EXPECT_EQ(std::memcmp(library_.layout.staging().data(), &before[101], kLength - 1), 0);
  EXPECT_EQ(Push(grant, 0, kLength - 3), kOk);
  EXPECT_EQ(Write(grant, kLength - 3, 3), kOk);
  EXPECT_TRUE(far_.bytes() == before.substr(0, 100) +
                                  std::string(near_.bytes().substr(0, kLength - 3)) + "www" +
                                  before.substr(kSize - 100));
  const NodeStats stats = far().GetStats();
  const RelayStats& relayed = *std::ranges::find(stats.endpoints, owner.id, &RelayStats::endpoint);
  EXPECT_EQ(relayed.bytes_sent, kLength - 1);
  EXPECT_EQ(relayed.bytes_received, kLength);
}

TEST_P(CopyTest, GrantsAreCheckedEvenForNoBytesAndRefusalsCountOnce) {
  FakeLibrary owner;
  owner.Attach(far());
  grantor_ = owner.id;
  const TestRegion foreign = AddRegion(far(), "foreign", kOtherFabric);
  const std::string before(far_.bytes());
  const auto grant = [&](RegionKey key, Access access = Access::kReadWrite,
                         Instant expiry = kNever) {
    return owner.OpenWith(key, 8, 64, access, expiry);
  };
  const uint64_t valid = grant(far_.key, Access::kReadWrite, Now() + 10 * kPatience);
  const uint64_t revoked = grant(far_.key);
  owner.Revoke(revoked);
  const uint64_t invalid[] = {revoked, valid ^ UplinkLayout::kGrants, grant(foreign.key),
                              grant(kStagingKey), grant(far_.key, Access::kReadWrite, Now())};
  for (const uint64_t length : {0, 8}) {
    for (const auto copy : {&CopyTest::Pull, &CopyTest::Push, &CopyTest::Write}) {
      for (const uint64_t key : invalid) EXPECT_EQ((this->*copy)(key, 0, length), kInvalidKey);
      EXPECT_EQ((this->*copy)(valid, 64 - length + 1, length), kOutOfRange);
      EXPECT_EQ((this->*copy)(valid, UINT64_MAX - 3, length), kOutOfRange);
      EXPECT_EQ((this->*copy)(owner.OpenWith(far_.key, kSize, 64, Access::kReadWrite), 1, length),
                kOutOfRange);
      EXPECT_EQ((this->*copy)(valid, 64, 0), kOk);
    }
    EXPECT_EQ(Pull(grant(far_.key, Access::kWrite), 0, length), kPermissionDenied);
    for (const auto copy : {&CopyTest::Push, &CopyTest::Write}) {
      EXPECT_EQ((this->*copy)(grant(far_.key, Access::kRead), 0, length), kPermissionDenied);
      EXPECT_EQ((this->*copy)(grant(far_.config.read_key), 0, length), kPermissionDenied);
    }
  }
  EXPECT_EQ(Pull(revoked, 0, kSize), kInvalidKey);
  EXPECT_EQ(Refusals(far(), true, kInvalidKey), 31);
  EXPECT_EQ(Refusals(far(), true, kOutOfRange), 18);
  EXPECT_EQ(Refusals(far(), true, kPermissionDenied), 10);
  const uint64_t loan = owner.MakeLoan(far_.key, 0, 8);
  EXPECT_EQ(Push(loan, 0, 8), kInvalidKey);
  EXPECT_EQ(Write(loan, 0, 8), kInvalidKey);
  EXPECT_TRUE(far_.bytes() == before);
}

TEST_P(CopyTest, GrantNeedsItsEndpoint) {
  FakeLibrary owner;
  grantor_ = owner.id;
  const uint64_t grant = owner.OpenWith(far_.key, 0, 8, Access::kReadWrite);
  const auto expect = [&](ErrorCode error) {
    for (const auto copy : {&CopyTest::Pull, &CopyTest::Push, &CopyTest::Write}) {
      EXPECT_EQ((this->*copy)(grant, 0, 8), error);
    }
  };
  far().ReserveEndpoint(kFabric, owner.id);
  expect(kTryAgain);
  owner.Attach(far());
  expect(kOk);
  far().RemoveEndpoint(owner.id);
  expect(kPeerGone);
  owner.capabilities = Capabilities::kMessages;
  owner.Attach(far());
  expect(kPermissionDenied);
}

TEST_P(CopyTest, ReadThatOutlivesItsGrantFails) {
  FakeLibrary owner;
  owner.Attach(far());
  grantor_ = owner.id;
  for (int round = 0; round < 30; ++round) {
    std::memset(far_.config.mapping->data(), 'a', kSize);
    const Instant expiry = Now() + std::chrono::microseconds(random_() % (100 << round % 8));
    CopyCommand command =
        Whole(near_.key, owner.OpenWith(far_.key, 0, kSize, Access::kRead, expiry));
    library_.Write(UplinkKind::kPull, command);
    ASSERT_TRUE(Eventually([&] { return Now() >= expiry; }));
    // The end is what the read has yet to reach.
    std::memset(far_.config.mapping->data() + kSize - 8, 'b', 8);
    const ErrorCode error = library_.Expect(UplinkKind::kDone).As<CommandResult>().error;
    ASSERT_THAT(error, testing::AnyOf(kOk, kInvalidKey));
    ASSERT_TRUE(error != kOk || near_.bytes().find_first_not_of('a') == std::string::npos);
  }
}

TEST_P(CopyTest, KeysRightsAndRangesAreCheckedEvenForNoBytes) {
  const TestRegion foreign = AddRegion(far(), "foreign", kOtherFabric);
  const std::string before(far_.bytes());
  for (const uint64_t length : {0, 8}) {
    for (const auto copy : {&CopyTest::Pull, &CopyTest::Push, &CopyTest::Write}) {
      EXPECT_EQ((this->*copy)(42, 0, length), kInvalidKey);
      EXPECT_EQ((this->*copy)(foreign.key, 0, length), kInvalidKey);
      EXPECT_EQ((this->*copy)(far_.key, kSize - length + 1, length), kOutOfRange);
      EXPECT_EQ((this->*copy)(far_.key, UINT64_MAX - 3, length), kOutOfRange);
      EXPECT_EQ((this->*copy)(far_.key, kSize, 0), kOk);
    }
    EXPECT_EQ(Push(far_.config.read_key, 0, length), kPermissionDenied);
    EXPECT_EQ(Write(far_.config.read_key, 0, length), kPermissionDenied);
    EXPECT_EQ(library_.Run(UplinkKind::kPull, Whole(near_.config.read_key, far_.key, length)),
              kPermissionDenied);
    EXPECT_EQ(library_.Run(UplinkKind::kPush, Whole(near_.key, far_.key, length)), kInvalidKey);
  }
  EXPECT_TRUE(far_.bytes() == before);
}

TEST_P(CopyTest, AnAccessThatNamesAGenerationIsRefusedInAnyOther) {
  EXPECT_EQ(Pull(far_.key, RegionOffset::In(0, 16), 8), kOk);
  far().SetRegionReadable(far_.key, false);
  far_.config.fills->generation = 1;
  EXPECT_EQ(Pull(far_.key, RegionOffset::kOfGeneration, 8), kDataLoss);
  EXPECT_EQ(Pull(far_.key, RegionOffset::In(1, 16), 8), kDataLoss);
  EXPECT_EQ(Push(far_.key, RegionOffset::In(0, 16), 8), kDataLoss);
  EXPECT_FALSE(far_.config.fills->written);
  EXPECT_EQ(Push(far_.key, RegionOffset::In(1, 16), 8), kOk);
  EXPECT_TRUE(far_.config.fills->written);

  far().SetRegionReadable(far_.key, true);
  EXPECT_EQ(Pull(far_.key, RegionOffset::In(0, 16), 8), kDataLoss);
  EXPECT_EQ(Pull(far_.key, RegionOffset::In(1, 16), 8), kOk);
  EXPECT_EQ(Pull(far_.key, RegionOffset::kOfGeneration, 8), kOk);
  EXPECT_EQ(Push(far_.key, RegionOffset::kOfGeneration, 8), kOutOfRange);
}

TEST_P(CopyTest, ReservedUnreadableAndRemovedRegionsSaySo) {
  far().SetRegionReadable(far_.key, false);
  EXPECT_EQ(Pull(far_.config.read_key, 0, 8), kDataLoss);
  EXPECT_EQ(Write(far_.key, 0, 8), kDataLoss);
  far().RemoveRegion(far_.key);
  EXPECT_EQ(far_.config.mapping.use_count(), 1);
  EXPECT_EQ(Pull(far_.config.read_key, 0, 8), kInvalidKey);
  far().ReserveRegion(kFabric, far_.config.read_key, far_.key);
  EXPECT_EQ(Pull(far_.config.read_key, 0, 8), kTryAgain);
  EXPECT_EQ(Push(far_.key, 0, 8), kTryAgain);
  ASSERT_TRUE(far().AddRegion(far_.config).ok());
  EXPECT_EQ(Pull(far_.config.read_key, 0, 8), kOk);
  EXPECT_EQ(far().AddRegion(far_.config).code(), kAlreadyExists);
}

TEST_P(CopyTest, NothingIsTouchedAfterACancelIsReported) {
  const uint64_t loan = library_.MakeLoan(near_.key, 0, kSize);
  for (const UplinkKind kind : {UplinkKind::kPull, UplinkKind::kPush}) {
    CopyCommand command = Whole(kind == UplinkKind::kPull ? near_.key : loan, far_.key);
    command.id = 1;
    library_.WriteQuietly(kind, command);
    library_.Write(UplinkKind::kCancel, command.id);
    EXPECT_THAT(library_.Expect(UplinkKind::kDone).As<CommandResult>().error,
                testing::AnyOf(kCancelled, kOk));
    const char pattern = kind == UplinkKind::kPull ? 'p' : 'q';
    std::memset(near_.config.mapping->data(), pattern, kSize);
    // One more copy of that size outlasts whatever was under way. No second kDone comes either.
    library_.Write(UplinkKind::kCancel, command.id);
    EXPECT_EQ(Pull(far_.key, 0, kSize), kOk);
    EXPECT_EQ(near_.bytes().find_first_not_of(pattern), std::string::npos);
    EXPECT_EQ(far_.bytes().find(std::string(16, pattern)), std::string::npos);
  }
}

TEST_P(CopyTest, TruncatedSourceFailsAlone) {
  std::promise<RegionKey> faulted;
  far().OnRegionFaulted([&](RegionKey key) { faulted.set_value(key); });
  far_.Truncate();
  EXPECT_EQ(library_.Run(UplinkKind::kPull, Whole(near_.key, far_.key)), kDataLoss);
  EXPECT_EQ(Await(faulted), far_.key);
  far().OnRegionFaulted(nullptr);
  EXPECT_EQ(Write(far_.key, 0, 8), kDataLoss);
  EXPECT_EQ(library_.Run(UplinkKind::kPull, Whole(near_.key, AddRegion(far(), "far").key)), kOk);
}

TEST_P(CopyTest, TheKeysOfATruncatedRegionNameTheLossAfterItsRemoval) {
  far_.Truncate();
  ASSERT_EQ(library_.Run(UplinkKind::kPull, Whole(near_.key, far_.key)), kDataLoss);
  far().RemoveRegion(far_.key);
  EXPECT_EQ(library_.Run(UplinkKind::kPull, Whole(near_.key, far_.key)), kDataLoss);
  EXPECT_EQ(Write(far_.key, 0, 8), kDataLoss);

  const RegionKey intact = AddRegion(far(), "far").key;
  far().RemoveRegion(intact);
  EXPECT_EQ(Write(intact, 0, 8), kInvalidKey);
}

TEST_P(CopyTest, TruncatedDestinationFailsAlone) {
  std::promise<RegionKey> faulted;
  a_->OnRegionFaulted([&](RegionKey key) { faulted.set_value(key); });
  near_.Truncate();
  EXPECT_EQ(library_.Run(UplinkKind::kPull, Whole(near_.key, far_.key)), kDataLoss);
  EXPECT_EQ(Await(faulted), near_.key);
  a_->OnRegionFaulted(nullptr);
  EXPECT_EQ(Pull(far_.key, 0, kSize), kOk);
  EXPECT_FALSE(GuardAgainstSigbus([&] { near_.config.mapping->At<volatile char>(kMiB) = 1; }));
}

TEST_P(CopyTest, TransfersAreCountedOnBothGateways) {
  EXPECT_EQ(Transfer(TransferOf(RegionCopy::Direction::kPush)), kOk);
  EXPECT_TRUE(near_.bytes() == far_.bytes());
  EXPECT_EQ(Counted(*a_, "near", Operation::kRead), kSize);
  EXPECT_EQ(Counted(far(), "far", Operation::kWrite), kSize);

  std::memset(near_.config.mapping->data(), 0, kSize);
  EXPECT_EQ(Transfer(TransferOf(RegionCopy::Direction::kPull)), kOk);
  EXPECT_TRUE(near_.bytes() == far_.bytes());
  EXPECT_EQ(Push(far_.key, 0, 8), kOk);
  EXPECT_EQ(Counted(*a_, "near", Operation::kWrite), kSize);
  EXPECT_EQ(Counted(far(), "far", Operation::kRead), kSize);
  EXPECT_EQ(Counted(far(), "far", Operation::kWrite), kSize);
}

TEST_P(CopyTest, PingReportsTheTransport) {
  const PingReply reply = a_->Ping(kFabric, far().advertised_address(), kPatience).OrThrow();
  EXPECT_EQ(reply.transport, GetParam());
  EXPECT_GT(reply.round_trip, Duration::zero());
  EXPECT_EQ(reply.mtu == 0, GetParam() == Transport::kShm);
}

TEST_P(CopyTest, TransferWaitsForItsPeerUntilCancelledOrStopped) {
  RegionCopy copy = TransferOf(RegionCopy::Direction::kPull);
  copy.peer = address_b_;
  End(b_);
  ASSERT_TRUE(Eventually([&] {
    const NodeStats stats = a_->GetStats();
    return stats.peers.empty() || stats.peers[0].state != PeerStats::State::kUp;
  }));
  std::promise<ErrorCode> cancelled;
  std::promise<ErrorCode> stopped;
  a_->CancelCopy(a_->Copy(copy, [&](const Status& status) { cancelled.set_value(status.code()); }));
  EXPECT_EQ(Await(cancelled), kCancelled);
  a_->Copy(copy, [&](const Status& status) { stopped.set_value(status.code()); });
  a_->Stop();
  EXPECT_EQ(Await(stopped), kGatewayUnavailable);
  End(a_);
}

}  // namespace
}  // namespace weft
