// Withdrawing memory while RDMA reads are in flight, on the model of EFA. It delays each step by up
// to milliseconds, and each test acts at random moments, so reports race with the device.
#include <filesystem>
#include <numeric>

#include "dataplane/formats/gateway_messages.h"
#include "dataplane/link/rdma/rdma_fabric.h"
#include "tests/support/efa_model/as_host.h"
#include "tests/unit/gateway/fixture.h"

namespace weft {
namespace {

using enum ErrorCode;

constexpr uint64_t kSize = 4 * kMiB;
constexpr int kRounds = 40;

class ModelledDevices : public testing::Environment {
  void SetUp() override {
    directory_ = std::filesystem::temp_directory_path() / "weft-efa-XXXXXX";
    ASSERT_NE(mkdtemp(directory_.data()), nullptr);
    host_.emplace(efa_model::Settings{
        {"DIR", directory_}, {"HOST", "0"}, {"DEVICES", "2"}, {"REORDER_US", "2000"}});
  }
  void TearDown() override {
    AwaitRdmaCleanup();
    std::filesystem::remove_all(directory_);
  }

  std::string directory_;
  std::optional<efa_model::AsHost> host_;
};
[[maybe_unused]] const auto* const model = testing::AddGlobalTestEnvironment(new ModelledDevices);

struct TestRegion {
  void Fill(char letter) const { std::memset(config.mapping->data(), letter, kSize); }
  bool Has(char letter) const {
    return std::memchr(config.mapping->data(), letter, kSize) != nullptr;
  }

  RegionConfig config{.fabric = kFabric,
                      .read_key = RandomId(),
                      .write_key = RandomId(),
                      .mapping = MapFile(CreateSealedMemory("region", kSize).OrThrow(), kSize),
                      .size = kSize};
};

// The source holds 'a' while it is on loan, and 'b' afterwards. The destination starts as 'x'.
class LeaseTest : public PollerTest {
 protected:
  LeaseTest() {
    reader_.Attach(*a_);
    owner_.Attach(*b_);
    route_ = reader_.OpenRoute(address_b_);
    a_->AddRegion(destination_.config).OrThrow();
    b_->AddRegion(source_.config).OrThrow();
  }

  uint64_t BytesRead() const {
    uint64_t bytes = 0;
    for (const auto& device : a_->rdma_devices().devices)
      bytes += device->counters().read_bytes.Get();
    return bytes;
  }
  void Reset() {
    detours_before_ = a_->GetStats().pulls_before_registration;
    read_before_ = BytesRead();
    source_.Fill('a');
    destination_.Fill('x');
  }
  void StartPull(EndpointId endpoint, uint64_t key) {
    reader_.Write(UplinkKind::kPull, CopyCommand{.id = 1,
                                                 .route = route_,
                                                 .length = kSize,
                                                 .local_key = destination_.config.write_key,
                                                 .remote_endpoint = endpoint,
                                                 .remote_key = key});
  }
  void MakeLeaseStand(EndpointId endpoint, uint64_t key) {
    for (int read = 0; read < 2; ++read) {
      StartPull(endpoint, key);
      ASSERT_EQ(Result(reader_), kOk);
    }
    destination_.Fill('x');
  }
  // Returns at some point after the first byte of a read has landed, or at once in some rounds.
  void LetItRun() {
    if (random_() % 4 == 0) return;
    ASSERT_TRUE(Eventually([&] { return destination_.Has('a'); }));
    if (a_->GetStats().pulls_before_registration == detours_before_) return;
    // Those bytes came by sends, while the memory was being registered.
    ASSERT_TRUE(Eventually([&] { return BytesRead() != read_before_ || !destination_.Has('x'); }));
  }
  // Reads that are under way when a lease is recalled may finish, so the result does not show them.
  void LetItRunUntilRecalled() {
    LetItRun();
    interrupted_ += destination_.Has('a') && destination_.Has('x') ? 1 : 0;
  }
  static ErrorCode Result(FakeLibrary& library) {
    return library.Expect(UplinkKind::kDone).As<CommandResult>().error;
  }
  void ExpectNothingLate(ErrorCode result, ErrorCode failure) {
    ASSERT_FALSE(destination_.Has('b'));
    ASSERT_THAT(result, testing::AnyOf(kOk, failure));
    ASSERT_FALSE(result == kOk && destination_.Has('x'));
    interrupted_ += result != kOk && destination_.Has('a') ? 1 : 0;
  }
  // By the end of another read, anything that was left of the last one would have landed.
  void ReadElsewhere() {
    const CopyCommand command{
        .route = route_, .length = kSize, .remote_key = source_.config.read_key};
    ASSERT_EQ(reader_.Run(UplinkKind::kPull, command), kOk);
  }
  void TearDown() override {
    EXPECT_GT(interrupted_, 0) << "no round caught a read in flight";
    EXPECT_GT(BytesRead(), kSize);
  }

  FakeLibrary reader_;
  FakeLibrary owner_;
  TestRegion source_;
  TestRegion destination_;
  RouteId route_ = 0;
  int interrupted_ = 0;
  uint64_t detours_before_ = 0;
  uint64_t read_before_ = 0;
};

TEST_F(LeaseTest, NothingIsReadAfterAFence) {
  for (int round = 0; round < kRounds; ++round) {
    Reset();
    const uint64_t loan = owner_.MakeLoan(source_.config.write_key, 0, kSize);
    StartPull(owner_.id, loan);
    LetItRunUntilRecalled();
    owner_.layout.loan(loan).key = 0;
    owner_.Write(UplinkKind::kFence, CommandId{1});
    ASSERT_EQ(Result(owner_), kOk);
    source_.Fill('b');
    ASSERT_NO_FATAL_FAILURE(ExpectNothingLate(Result(reader_), kInvalidKey));
  }
}

TEST_F(LeaseTest, NothingIsReadAfterAGrantIsRevoked) {
  for (int round = 0; round < kRounds; ++round) {
    Reset();
    const uint64_t grant = owner_.OpenWith(source_.config.write_key, 0, kSize, Access::kRead);
    if (round % 2 == 0) MakeLeaseStand(owner_.id, grant);
    StartPull(owner_.id, grant);
    LetItRunUntilRecalled();
    owner_.Revoke(grant);
    source_.Fill('b');
    ASSERT_NO_FATAL_FAILURE(ExpectNothingLate(Result(reader_), kInvalidKey));
  }
}

TEST_F(LeaseTest, ReadThatOutlivesItsGrantFails) {
  const uint64_t lasting = owner_.OpenWith(source_.config.write_key, 0, kSize, Access::kRead);
  for (int round = 0; round < kRounds; ++round) {
    Reset();
    // The grant lasts for a random part of what a few reads take just now.
    const Instant start = Now();
    MakeLeaseStand(owner_.id, lasting);
    const Instant expiry = Now() + (Now() - start) * static_cast<int>(1 + random_() % 8) / 4;
    const uint64_t grant =
        owner_.OpenWith(source_.config.write_key, 0, kSize, Access::kRead, expiry);
    std::jthread reuser([&] {
      std::this_thread::sleep_until(expiry);
      source_.Fill('b');
    });
    for (ErrorCode result = kOk; result == kOk;) {
      destination_.Fill('x');
      StartPull(owner_.id, grant);
      result = Result(reader_);
      ASSERT_THAT(result, testing::AnyOf(kOk, kInvalidKey));
      ASSERT_FALSE(result == kOk && (destination_.Has('b') || destination_.Has('x')));
      interrupted_ += result != kOk && destination_.Has('a') ? 1 : 0;
    }
  }
}

TEST_F(LeaseTest, NothingIsWrittenAfterAGrantIsRevokedOrItsEndpointRemoved) {
  const RouteId back = owner_.OpenRoute(address_a_);
  const uint64_t loan = owner_.MakeLoan(source_.config.write_key, 0, kSize);
  for (int round = 0; round < kRounds; ++round) {
    Reset();
    FakeLibrary grantor;
    grantor.Attach(*a_);
    const uint64_t grant =
        grantor.OpenWith(destination_.config.write_key, 0, kSize, Access::kWrite);
    owner_.Write(UplinkKind::kPush, CopyCommand{.id = 1,
                                                .route = back,
                                                .length = kSize,
                                                .local_key = loan,
                                                .remote_endpoint = grantor.id,
                                                .remote_key = grant});
    LetItRun();
    const bool revokes = round % 2 == 0;
    if (revokes) grantor.Revoke(grant);
    if (!revokes) a_->RemoveEndpoint(grantor.id);
    const bool began = destination_.Has('a');
    destination_.Fill('x');
    const ErrorCode result = Result(owner_);
    ASSERT_THAT(result, testing::AnyOf(kOk, revokes ? kInvalidKey : kPeerGone));
    interrupted_ += result != kOk && began ? 1 : 0;
    ReadElsewhere();
    ASSERT_FALSE(destination_.Has('a'));
    a_->RemoveEndpoint(grantor.id);
  }
}

TEST_F(LeaseTest, NothingIsReadAfterItsEndpointIsRemoved) {
  for (int round = 0; round < kRounds; ++round) {
    Reset();
    FakeLibrary owner;
    owner.Attach(*b_);
    StartPull(owner.id, owner.MakeLoan(source_.config.write_key, 0, kSize));
    LetItRunUntilRecalled();
    b_->RemoveEndpoint(owner.id);
    source_.Fill('b');
    ASSERT_NO_FATAL_FAILURE(ExpectNothingLate(Result(reader_), kPeerGone));
  }
}

TEST_F(LeaseTest, NothingIsReadAfterItsRegionIsRemovedOrClosed) {
  for (int round = 0; round < kRounds; ++round) {
    Reset();
    if (round % 4 < 2) MakeLeaseStand(0, source_.config.read_key);
    StartPull(0, source_.config.read_key);
    LetItRun();
    const bool removes = round % 2 == 0;
    if (!removes) b_->SetRegionReadable(source_.config.write_key, false);
    if (removes) b_->RemoveRegion(source_.config.write_key);
    source_.Fill('b');
    ASSERT_NO_FATAL_FAILURE(ExpectNothingLate(Result(reader_), removes ? kInvalidKey : kDataLoss));
    StartPull(0, source_.config.read_key);
    ASSERT_EQ(Result(reader_), removes ? kInvalidKey : kDataLoss);
    b_->RemoveRegion(source_.config.write_key);
    b_->AddRegion(source_.config).OrThrow();
  }
}

TEST_F(LeaseTest, NothingIsWrittenAfterACancel) {
  for (int round = 0; round < kRounds; ++round) {
    Reset();
    StartPull(0, source_.config.read_key);
    LetItRun();
    reader_.Write(UplinkKind::kCancel, CommandId{1});
    ASSERT_NO_FATAL_FAILURE(ExpectNothingLate(Result(reader_), kCancelled));
    destination_.Fill('x');
    ReadElsewhere();
    ASSERT_FALSE(destination_.Has('a'));
  }
}

TEST_F(LeaseTest, NothingIsWrittenAfterTheDestinationIsRemovedOrClosed) {
  for (int round = 0; round < kRounds; ++round) {
    Reset();
    StartPull(0, source_.config.read_key);
    LetItRun();
    const bool removes = round % 2 == 0;
    if (!removes) a_->SetRegionReadable(destination_.config.write_key, false);
    if (removes) a_->RemoveRegion(destination_.config.write_key);
    destination_.Fill('x');
    interrupted_ += Result(reader_) == (removes ? kInvalidKey : kDataLoss) ? 1 : 0;
    ReadElsewhere();
    ASSERT_FALSE(destination_.Has('a'));
    a_->RemoveRegion(destination_.config.write_key);
    a_->AddRegion(destination_.config).OrThrow();
  }
}

TEST_F(LeaseTest, NothingIsReadOrWrittenAfterALostConnectionIsReported) {
  LinkPolicy links;
  for (int round = 0; round < kRounds; ++round) {
    Reset();
    const uint64_t loan = owner_.MakeLoan(source_.config.write_key, 0, kSize);
    StartPull(owner_.id, loan);
    LetItRun();
    links.named = !links.named;  // Any change replaces the connection.
    b_->SetFabric({.id = kFabric, .name = "f", .links = links});
    owner_.layout.loan(loan).key = 0;
    owner_.Write(UplinkKind::kFence, CommandId{1});
    ASSERT_EQ(Result(owner_), kOk);
    source_.Fill('b');

    for (bool done = false, up = false; !done || !up;) {
      const Received news = reader_.Next();
      if (news.kind == UplinkKind::kRouteUp) route_ = news.As<RouteNotice>().route;
      up |= news.kind == UplinkKind::kRouteUp;
      if (news.kind != UplinkKind::kDone) continue;
      done = true;
      const ErrorCode result = news.As<CommandResult>().error;
      ASSERT_NO_FATAL_FAILURE(
          ExpectNothingLate(result == kInvalidKey ? kTryAgain : result, kTryAgain));
      destination_.Fill('x');
    }
    ReadElsewhere();
    ASSERT_FALSE(destination_.Has('a') || destination_.Has('b'));
  }
}

class RegistrationCapTest : public PollerTest {
 protected:
  static constexpr size_t kCap = 8192;
  static constexpr size_t kBatch = 64;

  // Has that many new regions registered. Their pulls move no bytes, as the source refuses them.
  void RegisterBatch(FabricId fabric) {
    FakeLibrary library(fabric);
    library.Attach(*a_);
    const RouteId route = library.OpenRoute(address_b_);
    for (size_t i = 0; i < kBatch; ++i) {
      const RegionConfig region{.fabric = fabric,
                                .read_key = RandomId(),
                                .write_key = RandomId(),
                                .mapping = memory_,
                                .size = kLeastReadBytes + ++regions_};
      a_->AddRegion(region).OrThrow();
      expected_bytes_.push_back(region.size);
      library.Write(UplinkKind::kPull, CopyCommand{.id = i + 1,
                                                   .route = route,
                                                   .length = kLeastReadBytes,
                                                   .local_key = region.write_key,
                                                   .remote_key = 1});
    }
    for (size_t i = 0; i < kBatch; ++i) {
      ASSERT_EQ(library.Expect(UplinkKind::kDone).As<CommandResult>().error, kInvalidKey);
    }
    a_->RemoveEndpoint(library.id);
  }

  // Waits until all regions but the first `evicted` are registered.
  bool AreRegisteredAfter(size_t evicted) {
    const uint64_t bytes =
        std::accumulate(expected_bytes_.begin() + evicted, expected_bytes_.end(), uint64_t{0});
    return Eventually([&] { return a_->GetStats().registered_bytes == bytes; });
  }

  const std::shared_ptr<const Mapping> memory_ = TestRegion().config.mapping;
  size_t regions_ = 0;  // Each has another size, and so a pin of its own.
  std::vector<uint64_t> expected_bytes_;
};

TEST_F(RegistrationCapTest, IdleRegistrationsMakeWayAndAnotherFabricHasItsOwn) {
  while (regions_ < kCap) ASSERT_NO_FATAL_FAILURE(RegisterBatch(kFabric));
  ASSERT_TRUE(AreRegisteredAfter(0));
  ASSERT_NO_FATAL_FAILURE(RegisterBatch(kFabric));
  ASSERT_TRUE(AreRegisteredAfter(kBatch));
  ASSERT_NO_FATAL_FAILURE(RegisterBatch(kOtherFabric));
  EXPECT_TRUE(AreRegisteredAfter(kBatch));
  EXPECT_EQ(a_->GetStats().pulls_by_sends, 0);
}

}  // namespace
}  // namespace weft
