#include "dataplane/formats/pair_layout.h"
#include "service/resources/sharing/shared_resources.h"
#include "tests/unit/resources/manager_fixture.h"

namespace weft::resources {
namespace {

constexpr uint64_t kRings = 1280 * kKiB;
constexpr uint64_t kPair = PairLayout::kFileBytes;
const std::string kOtherDomain = "fabrics/f/domains/other";

class QuotaTest : public ManagerTest {
 protected:
  absl::StatusOr<EndpointInfo> Open(AttachmentId attachment) {
    return manager->endpoints().CreateEndpoint(attachment, "", kLimits, MakeUplink());
  }
  v1::Usage UsageOf(const std::string& domain) const { return Get<v1::Domain>(domain).usage(); }
  void SetQuota(const std::string& quota) {
    EXPECT_OK(Update<v1::Domain>(kDomain, "quota {" + quota + "}", {"quota"}));
  }
  absl::Status StartTransfer(const std::string& fabric, int number) {
    return Create<v1::Transfer>(
               "fabrics/" + fabric + "/domains/d/transfers/t" + std::to_string(number),
               "source: '" + fabric + "/d/a' destination: '" + fabric + "/d/b'")
        .status();
  }
};

TEST_F(QuotaTest, RingsAreChargedWhileAnEndpointIsOpen) {
  SetQuota("max_channel_bytes: " + std::to_string(kRings));
  EXPECT_OK(Create<v1::Endpoint>(kEndpoint));
  EXPECT_EQ(UsageOf(kDomain).channel_bytes(), 0U);
  const AttachmentId program = Attach();
  const EndpointId id =
      manager->endpoints().OpenProvisionedEndpoint(program, "e", MakeUplink()).value().id;
  EXPECT_FAILS(Open(program), kResourceExhausted, "quota.max_channel_bytes");
  EXPECT_EQ(UsageOf(kDomain).endpoints(), 1U);
  EXPECT_EQ(UsageOf(kDomain).channel_bytes(), kRings);
  EXPECT_OK(manager->endpoints().CloseEndpoint(program, id));
  EXPECT_EQ(UsageOf(kDomain).unexpected_bytes(), 0U);
  EXPECT_OK(Open(program));
}

TEST_F(QuotaTest, PairIsChargedOnceToItsAskerUntilEitherEndGoes) {
  EXPECT_OK(Create<v1::Domain>(kOtherDomain));
  SetQuota("max_channel_bytes: " + std::to_string(kRings + kPair));
  const AttachmentId others = Attach("f/other");
  const EndpointId own = Open(Attach()).value().id;
  const EndpointId first = Open(others).value().id;
  const EndpointId second = Open(others).value().id;

  EXPECT_TRUE(manager->endpoints().ChargePair(own, first).value());
  EXPECT_FALSE(manager->endpoints().ChargePair(first, own).value());
  EXPECT_FAILS(manager->endpoints().ChargePair(own, second), kResourceExhausted,
               "quota of domain f/d");
  EXPECT_EQ(UsageOf(kOtherDomain).channel_bytes(), 2 * kRings);
  EXPECT_TRUE(manager->endpoints().ChargePair(second, own).value());
  EXPECT_EQ(UsageOf(kDomain).channel_bytes(), kRings + kPair);
  EXPECT_EQ(Get<v1::Fabric>(kFabric).usage().channel_bytes(), 3 * kRings + 2 * kPair);

  manager->attachments().Detach(others);
  EXPECT_EQ(Get<v1::Fabric>(kFabric).usage().channel_bytes(), kRings);
}

TEST_F(QuotaTest, ChargesOutlastARestartAsTheyWereGranted) {
  SetQuota("max_unexpected_bytes: 2000 max_endpoints: 2");
  const AttachmentId program = Attach();
  const EndpointId one = Open(program).value().id;
  EXPECT_TRUE(manager->endpoints().ChargePair(one, Open(program).value().id).value());
  manager->endpoints().SavePairs();
  SetQuota("max_unexpected_bytes: 1 max_channel_bytes: 1");
  EXPECT_OK(Restart());
  EXPECT_EQ(UsageOf(kDomain).channel_bytes(), 2 * kRings + kPair);
  EXPECT_EQ(UsageOf(kDomain).unexpected_bytes(), 2000U);

  EXPECT_OK(manager->attachments().Resume(program));
  EXPECT_EQ(
      manager->endpoints().ResumeEndpoint(program, one, MakeUplink()).value().max_unexpected_bytes,
      1000U);
  manager->attachments().FinishResuming(program);
  for (int restarts = 0; restarts < 2; ++restarts) {
    EXPECT_EQ(UsageOf(kDomain).channel_bytes(), kRings);
    EXPECT_EQ(UsageOf(kDomain).unexpected_bytes(), 1000U);
    EXPECT_OK(Restart());
  }
  manager->attachments().Detach(program);
  EXPECT_EQ(Get<v1::Fabric>(kFabric).usage().ByteSizeLong(), 0U);
}

TEST_F(QuotaTest, EachEndpointTakesItsBoundOnUnexpectedBytes) {
  EXPECT_OK(Update<v1::Fabric>(kFabric,
                               "max_unexpected_bytes: 400 quota { max_unexpected_bytes: 1000 }"));
  const AttachmentId program = Attach();
  EXPECT_EQ(Open(program).value().max_unexpected_bytes, 400U);
  EXPECT_EQ(Open(program).value().max_unexpected_bytes, 400U);
  EXPECT_FAILS(Open(program), kResourceExhausted, "quota of fabric f, which uses 800 of 1KB");
}

TEST_F(QuotaTest, TransferCountsWhileItRuns) {
  SetQuota("max_transfers: 1");
  EXPECT_OK(StartTransfer("f", 0));
  EXPECT_OK(Restart());
  EXPECT_FAILS(StartTransfer("f", 1), kResourceExhausted, "quota.max_transfers");
  auto report = Get<v1::Transfer>(kDomain + "/transfers/t0");
  report.set_state(v1::Transfer::STATE_SUCCEEDED);
  EXPECT_TRUE(Records().Report(report));
  EXPECT_OK(StartTransfer("f", 1));
  EXPECT_OK(Delete(report.name()));
  EXPECT_EQ(UsageOf(kDomain).transfers(), 1U);
}

TEST_F(QuotaTest, FabricsLeavePlacesForOthersTransfersWhateverTheirQuota) {
  for (const std::string fabric : {"fabrics/a", "fabrics/b", "fabrics/c"}) {
    EXPECT_OK(Create<v1::Fabric>(fabric, "quota { max_transfers: 64 }"));
    EXPECT_OK(Create<v1::Domain>(fabric + "/domains/d"));
  }
  for (const auto& [fabric, places] : {std::pair<std::string, int>("a", 40), {"b", 8}, {"c", 8}}) {
    for (int i = 0; i < places; ++i) EXPECT_OK(StartTransfer(fabric, i));
    EXPECT_FAILS(StartTransfer(fabric, places), kResourceExhausted, "kept for other fabrics");
  }
  EXPECT_OK(StartTransfer("f", 0));
}

TEST_F(QuotaTest, OneFabricsEndedTransfersDoNotPushOutAnothers) {
  EXPECT_OK(Create<v1::Fabric>("fabrics/busy"));
  EXPECT_OK(Create<v1::Domain>("fabrics/busy/domains/d"));
  const auto run = [this](const std::string& fabric, int number) {
    EXPECT_OK(StartTransfer(fabric, number));
    auto report =
        Get<v1::Transfer>("fabrics/" + fabric + "/domains/d/transfers/t" + std::to_string(number));
    report.set_state(v1::Transfer::STATE_SUCCEEDED);
    EXPECT_TRUE(Records().Report(report));
  };
  run("f", 0);
  for (size_t i = 0; i < transfers::TransferRecords::kMaxEnded; ++i)
    run("busy", static_cast<int>(i));
  EXPECT_OK(Find(kDomain + "/transfers/t0"));
  EXPECT_FAILS(Find("fabrics/busy/domains/d/transfers/t0"), kNotFound, "");
}

TEST_F(QuotaTest, LabelsCountAgainstTheGatewaysMemoryAndOtherChangesDoNot) {
  SharedResources& shared = manager->shared();
  shared.SetCapacity(Shared::kGatewayMemory, shared.Describe(Shared::kGatewayMemory).used);
  EXPECT_FAILS(Create<v1::Endpoint>(kEndpoint), kResourceExhausted, "memory limit");
  EXPECT_FAILS(Update<v1::Domain>(kDomain, "labels { key: 'a' value: 'b' }"), kResourceExhausted,
               "memory limit");
  EXPECT_OK(Update<v1::Domain>(kDomain, "token: 'a-token-that-is-long-enough'"));
}

TEST_F(QuotaTest, WeightsAndCapsAreCheckedStoredAndServed) {
  EXPECT_EQ(Get<v1::Domain>(kDomain).weight(), 100U);
  EXPECT_FAILS(Update<v1::Domain>(kDomain, "weight: 1001"), kInvalidArgument, "weight: 1001");
  EXPECT_FAILS(Update<v1::Fabric>(kFabric, "quota { max_bytes_per_second: 100 }"), kInvalidArgument,
               "at least 64KiB");
  EXPECT_OK(Update<v1::Fabric>(kFabric, "weight: 7 profile: true"));
  SetQuota("max_bytes_per_second: 1000000");
  EXPECT_OK(Restart());
  const FabricId id = manager->lookup().FindFabric("f").value().id;
  EXPECT_TRUE(Get<v1::Fabric>(kFabric).profile());
  EXPECT_EQ(notes.shares.at({id, ""}).weight, 7U);
  EXPECT_EQ(notes.shares.at({id, "d"}).max_bytes_per_second, 1000000U);
  EXPECT_OK(Delete(kFabric, true));
  EXPECT_TRUE(notes.shares.empty());
}

}  // namespace
}  // namespace weft::resources
