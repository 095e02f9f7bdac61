// Peering and transfers between two gateways that run in this process, on loopback.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <xxhash.h>

#include <filesystem>
#include <future>
#include <optional>
#include <random>
#include <thread>

#include "dataplane/base/check.h"
#include "dataplane/gateway/node.h"
#include "service/calls/job_server.h"
#include "service/peering/proven_call.h"
#include "service/resources/resource_manager.h"
#include "service/transfers/local_region_work.h"
#include "service/transfers/transfer_starter.h"

namespace weft {
namespace {

using absl::StatusCode;
using testing::HasSubstr;
using Phase = TransferProgress::Phase;

constexpr Duration kPatience = std::chrono::seconds(60);
constexpr uint64_t kSize = 41 * kMiB + 3;  // More chunks than are in flight at once.

template <typename T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

ShortName Named(const std::string& region) { return {"default", "default", region}; }

class TestGateway {
 public:
  TestGateway() {
    WEFT_CHECK(mkdtemp(directory_.data()) != nullptr);
    // A free UDP port may be taken for TCP.
    while (!Start(*IpPort::Parse("127.0.0.1:0"))) Stop();
  }
  ~TestGateway() {
    Stop();
    std::filesystem::remove_all(directory_);
  }

  bool Start(const IpPort& listen) {
    node = Node::Create({.listen = listen}).OrThrow();
    address = node->advertised_address();
    resources = Must(resources::ResourceManager::Open(
        {.state_dir = directory_, .region_dir = directory_ + "/regions", .dev = true},
        resources::DataplaneOf(*node)));
    region_work_.emplace(resources->region_access());
    peering = std::make_unique<Peering>(*node, resources->lookup(), resources->shared(),
                                        resources->region_access(), *region_work_,
                                        resources->lookup().gateway_id());
    grpc::ServerBuilder builder;
    builder.AddListeningPort(address.ToString(), grpc::InsecureServerCredentials())
        .AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    calls_.emplace(builder, std::vector{peering->service()});
    server_ = builder.BuildAndStart();
    if (server_ != nullptr) calls_->Start();
    node->Serve();
    return server_ != nullptr;
  }

  void Stop() {
    if (node == nullptr) return;
    node->Stop();
    peering->Stop();
    if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now());
    calls_.reset();
    server_.reset();
    peering.reset();
    resources.reset();
    node.reset();
  }

  RemoteName Remote(const std::string& region) const {
    return {address.ToString(), "default", "default", region};
  }
  StatusCode Opens(const std::string& region) const {
    return resources->region_access()
        .OpenRegion(Named(region), Requester::kOperator)
        .status()
        .code();
  }
  RegionView View(const std::string& region) const {
    const RegionKey key =
        Must(resources->region_access().OpenRegion(Named(region), Requester::kOperator)).key;
    return Must(resources->region_access().ViewRegion(Named(region), key));
  }
  uint64_t Checksum(const std::string& region) const {
    const RegionView view = View(region);
    return XXH3_64bits(view.mapping->data(), view.size);
  }

  void Put(const std::string& region, uint64_t size) const {
    Must(resources->region_access().BeginFill(Named(region), {size, 1}, Requester::kOperator));
    ASSERT_TRUE(resources->region_access().EndFill(Named(region), 1, FillOutcome::kWhole).ok());
    const int seed = testing::UnitTest::GetInstance()->random_seed();
    std::printf("seed %d\n", seed);
    std::mt19937_64 random(seed);
    const RegionView view = View(region);
    for (uint64_t at = 0; at + 8 <= size; at += 509) {
      const uint64_t word = random();
      std::memcpy(view.mapping->data() + at, &word, sizeof word);
    }
  }

  IpPort address;
  std::unique_ptr<Node> node;
  std::unique_ptr<resources::ResourceManager> resources;
  std::unique_ptr<Peering> peering;

 private:
  std::string directory_ = std::filesystem::temp_directory_path() / "weft-peering-XXXXXX";
  std::optional<transfers::LocalRegionWork> region_work_;
  std::unique_ptr<grpc::Server> server_;
  std::optional<calls::JobServer> calls_;
};

class PeeringTest : public testing::Test {
 protected:
  static RemoteName Local(const std::string& region) { return {"", "default", "default", region}; }

  // Runs a transfer on `here_`. `before_verifying` runs between the copy and the checksums.
  TransferProgress Copy(const RemoteName& from, const RemoteName& to,
                        const std::function<void(RunningTransfer&)>& before_verifying = {}) {
    std::promise<RunningTransfer*> started;
    std::promise<TransferProgress> done;
    const auto report = [&, self = started.get_future().share()](const TransferProgress& progress) {
      if (progress.phase == Phase::kDone) done.set_value(progress);
      if (progress.phase == Phase::kVerifying && before_verifying && !verifying_) {
        verifying_ = true;
        before_verifying(*self.get());
      }
    };
    const auto transfer = TransferStarter(*here_.node, here_.resources->lookup(),
                                          here_.resources->region_access(), *here_.peering)
                              .Start({from, to}, report);
    if (!transfer.ok()) return {.status = transfer.status()};
    started.set_value(transfer->get());
    return done.get_future().get();
  }

  v1::HandshakeRequest Offer() const {
    v1::HandshakeRequest request;
    request.set_fabric("default");
    request.mutable_identity()->set_address(here_.address.ToString());
    request.set_connection_id(7);
    request.set_callee_address(there_.address.ToString());
    return request;
  }
  // Sends `sent` with the proof of `proved`.
  absl::StatusOr<v1::HandshakeResponse> Shake(const std::string& secret,
                                              const v1::HandshakeRequest& proved,
                                              const v1::HandshakeRequest& sent) const {
    peering::ProvenCall call(secret, proved, kPatience);
    v1::HandshakeResponse response;
    const auto stub = peering::NewStub({}, TargetOf(there_.address));
    WEFT_RETURN_IF_ERROR(call.Verdict(stub->Handshake(&call.context(), sent, &response), response));
    return response;
  }

  TestGateway here_;
  TestGateway there_;
  const std::string secret_ = Must(here_.resources->lookup().FindFabric("default")).secret;
  bool verifying_ = false;
};

TEST_F(PeeringTest, PingResolvesAHostNameAndIgnoresProxies) {
  // The gateway itself is no HTTP proxy, so a call that went through it would fail.
  setenv("grpc_proxy", ("http://" + here_.address.ToString()).c_str(), 1);
  const auto result =
      here_.peering->Ping("localhost:" + std::to_string(there_.address.port), "default", kPatience);
  unsetenv("grpc_proxy");
  EXPECT_EQ(Must(result).gateway, there_.address);
  EXPECT_EQ(result->gateway_id, there_.resources->lookup().gateway_id());
  EXPECT_EQ(result->reply.transport, Transport::kUdp);
}

TEST_F(PeeringTest, PeerIsReachedAsSoonAsItIsBack) {
  const std::string address = there_.address.ToString();
  Must(here_.peering->Ping(address, "default", kPatience));
  there_.Stop();
  const absl::Status status = here_.peering->Ping(address, "default", kPatience).status();
  EXPECT_EQ(status.code(), StatusCode::kUnavailable);
  EXPECT_THAT(status.ToString(), HasSubstr(address));
  ASSERT_TRUE(there_.Start(there_.address));
  Must(here_.peering->Ping(address, "default", kPatience));
}

TEST_F(PeeringTest, HandshakeNeedsTheSecretAndTheMessageThatWasProved) {
  v1::HandshakeRequest changed = Offer();
  changed.set_connection_id(8);
  v1::HandshakeRequest unknown = Offer();
  unknown.set_fabric("unknown");
  const absl::Status wrong_secret = Shake("guess", Offer(), Offer()).status();
  EXPECT_EQ(wrong_secret.code(), StatusCode::kPermissionDenied);
  EXPECT_EQ(Shake(secret_, Offer(), changed).status(), wrong_secret);
  EXPECT_EQ(Shake(secret_, unknown, unknown).status(), wrong_secret);
  EXPECT_TRUE(there_.node->GetStats().peers.empty());

  // An answer without a proof, as an impostor would give.
  EXPECT_EQ(peering::ProvenCall(secret_, Offer(), kPatience)
                .Verdict(grpc::Status::OK, v1::HandshakeResponse())
                .code(),
            StatusCode::kPermissionDenied);
}

TEST_F(PeeringTest, HandshakeMustNameTheAdvertisedAddress) {
  v1::HandshakeRequest misdirected = Offer();
  misdirected.set_callee_address(here_.address.ToString());
  EXPECT_THAT(Shake(secret_, misdirected, misdirected).status().ToString(),
              HasSubstr("not the address dialled"));
  EXPECT_NE(Must(Shake(secret_, Offer(), Offer())).connection_id(), 0U);
}

TEST_F(PeeringTest, NamesAreLookedUpOnTheOtherGateway) {
  there_.Put("r", 100);
  const RemoteRegion region = Must(here_.peering->OpenRegion(there_.Remote("r"), kPatience));
  EXPECT_EQ(std::tie(region.gateway, region.size, region.access),
            std::tuple(there_.address, 100U, Access::kReadWrite));
  EXPECT_TRUE(absl::IsNotFound(here_.peering->OpenRegion(there_.Remote("x"), kPatience).status()));
  EXPECT_TRUE(
      absl::IsNotFound(here_.peering->ResolveEndpoint(there_.Remote("x"), kPatience).status()));
}

TEST_F(PeeringTest, TransfersPushPullAndCopyLocally) {
  for (const uint64_t size : {uint64_t{0}, kSize}) {
    const std::string name = "r" + std::to_string(size);
    here_.Put(name, size);
    const uint64_t checksum = here_.Checksum(name);
    for (const auto& [from, to, transport] :
         {std::tuple(Local(name), there_.Remote(name), Transport::kUdp),
          std::tuple(there_.Remote(name), Local(name + "-back"), Transport::kUdp),
          std::tuple(Local(name + "-back"), Local(name + "-again"), Transport::kShm)}) {
      const TransferProgress end = Copy(from, to);
      ASSERT_EQ(end.status, absl::OkStatus());
      EXPECT_EQ(std::tie(end.copied_bytes, end.total_bytes, end.checksum, end.transport),
                std::tie(size, size, checksum, transport));
    }
    EXPECT_EQ(here_.Checksum(name + "-again"), checksum);
  }
}

TEST_F(PeeringTest, TransferThatCannotStartChangesNothing) {
  here_.Put("r", 1000);
  there_.Put("small", 999);
  EXPECT_FALSE(Copy(Local("r"), there_.Remote("small")).status.ok());
  EXPECT_EQ(there_.Opens("small"), StatusCode::kOk);
  EXPECT_THAT(Copy(Local("r"), here_.Remote("r")).status.ToString(), HasSubstr("same region"));
  EXPECT_EQ(here_.Opens("r"), StatusCode::kOk);
  EXPECT_THAT(Copy(there_.Remote("small"), there_.Remote("new")).status.ToString(),
              HasSubstr("neither"));
  EXPECT_TRUE(absl::IsNotFound(Copy(Local("missing"), there_.Remote("new")).status));
  EXPECT_EQ(there_.Opens("new"), StatusCode::kNotFound);
  there_.Stop();
  EXPECT_TRUE(absl::IsUnavailable(Copy(there_.Remote("small"), Local("new")).status));
  EXPECT_EQ(here_.Opens("new"), StatusCode::kNotFound);
}

TEST_F(PeeringTest, ChangedByteFailsTheChecksum) {
  here_.Put("r", kSize);
  const TransferProgress end = Copy(Local("r"), there_.Remote("r"), [&](RunningTransfer&) {
    here_.View("r").mapping->data()[kSize - 1] ^= std::byte{1};
  });
  EXPECT_THAT(end.status.ToString(), HasSubstr("checksum"));
  EXPECT_EQ(there_.Opens("r"), StatusCode::kDataLoss);
}

class RegionScanTest : public testing::Test {
 protected:
  using enum ChecksumRequest::Purpose;
  static constexpr uint64_t kScanned = 3 * kMiB + 5;

  RegionScanTest() {
    gateway_.Put("r", kScanned);
    region_ =
        Must(gateway_.resources->region_access().OpenRegion(Named("r"), Requester::kOperator));
  }

  absl::StatusOr<uint64_t> Scan(uint64_t length, ChecksumRequest::Purpose purpose) {
    return scan_.Checksum(gateway_.resources->region_access(), Named("r"),
                          {.key = region_.key, .length = length, .purpose = purpose},
                          [] { return false; });
  }
  // The gateway does not count this as a change, as it does not count a fill's own writes.
  void FlipUnseen(uint64_t offset) { gateway_.View("r").mapping->data()[offset] ^= std::byte{1}; }

  TestGateway gateway_;
  OpenedRegion region_;
  transfers::RegionScan scan_;
};

TEST_F(RegionScanTest, ReadsEachByteOnce) {
  const uint64_t checksum = gateway_.Checksum("r");
  Must(Scan(kMiB, kKeepUp));
  Must(Scan(2 * kMiB, kKeepUp));
  FlipUnseen(0);
  FlipUnseen(2 * kMiB - 1);
  EXPECT_EQ(Must(Scan(kScanned, kVerify)), checksum);
}

TEST_F(RegionScanTest, ReadsAgainAfterAWriteThroughTheGateway) {
  const uint64_t before = gateway_.Checksum("r");
  Must(Scan(2 * kMiB, kKeepUp));
  std::promise<Status> written;
  gateway_.node->Copy({.fabric = region_.fabric,
                       .peer = gateway_.address,
                       .local_key = region_.key,
                       .remote_key = region_.key,
                       .remote_offset = 2 * kMiB,
                       .length = 4096},
                      [&](const Status& status) { written.set_value(status); });
  ASSERT_TRUE(written.get_future().get().ok());
  ASSERT_NE(gateway_.Checksum("r"), before);
  EXPECT_EQ(Must(Scan(kScanned, kVerify)), gateway_.Checksum("r"));
}

TEST_F(RegionScanTest, ReadsAgainOnlyTheStepOfTheLastComparison) {
  const RegionView view = gateway_.View("r");
  EXPECT_EQ(Must(Scan(kMiB, kCompare)), XXH3_64bits(view.mapping->data(), kMiB));
  EXPECT_EQ(Must(Scan(2 * kMiB, kCompare)), XXH3_64bits(view.mapping->data(), 2 * kMiB));
  FlipUnseen(kMiB);
  const uint64_t checksum = gateway_.Checksum("r");
  FlipUnseen(0);
  Must(Scan(2 * kMiB, kKeepUp));
  EXPECT_EQ(Must(Scan(kScanned, kVerify)), checksum);
}

TEST_F(RegionScanTest, RefusesOtherLengths) {
  for (const uint64_t length : {uint64_t{1}, kMiB + 1, 4 * kMiB, ~uint64_t{0}}) {
    EXPECT_TRUE(absl::IsOutOfRange(Scan(length, kCompare).status())) << length;
  }
}

TEST_F(PeeringTest, CancelledTransferIsNotServedAsWhole) {
  here_.Put("r", kSize);
  const TransferProgress end = Copy(Local("r"), there_.Remote("r"), &RunningTransfer::Cancel);
  EXPECT_TRUE(absl::IsCancelled(end.status));
  EXPECT_EQ(there_.Opens("r"), StatusCode::kDataLoss);
  EXPECT_EQ(Copy(Local("r"), there_.Remote("r")).status, absl::OkStatus());
}

TEST_F(PeeringTest, VerificationOutlivesARestartOfTheOtherGateway) {
  here_.Put("r", kSize);
  std::jthread restart;
  const TransferProgress end = Copy(Local("r"), there_.Remote("r"), [&](RunningTransfer&) {
    there_.Stop();
    restart = std::jthread([&] { EXPECT_TRUE(there_.Start(there_.address)); });
  });
  restart.join();
  EXPECT_EQ(end.status, absl::OkStatus());
  EXPECT_EQ(there_.Checksum("r"), here_.Checksum("r"));
}

}  // namespace
}  // namespace weft
