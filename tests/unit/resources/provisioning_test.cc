#include <atomic>
#include <thread>

#include "tests/unit/resources/manager_fixture.h"

namespace weft::resources {
namespace {

using ProvisioningTest = ManagerTest;

// The changes that are waiting, each as a letter for its type and the resource's id.
std::string Drain(Watch& watch) {
  std::string seen;
  while (const std::optional<Change> change = watch.Next({}).value()) {
    seen += "ESCUD"[static_cast<size_t>(change->type)];
    if (change->resource != nullptr) seen += ":" + Shorten(NameOf(*change->resource)).id;
    seen += " ";
  }
  return seen;
}

TEST_F(ProvisioningTest, BadSettingsNameTheirField) {
  for (const std::string& id : {std::string(), std::string("-"), std::string("a b"),
                                std::string(".."), std::string("a\nb"), std::string(64, 'a')}) {
    EXPECT_FAILS(Create<v1::Fabric>("fabrics/" + id), kInvalidArgument, "fabric_id: ");
  }
  const std::pair<const char*, const char*> cases[] = {
      {"peer_timeout { seconds: -1 }", "peer_timeout: "},
      {"restart_grace { seconds: 9223372036854775807 }", "restart_grace: "},
      {"transport_policy: 'efa,shm'", "cannot be honoured"},
      {"transport_policy: '^shm,efa,verbs,udp'", "cannot be honoured"},
      {"transport_policy: 'shm,tcp'", "\"tcp\" is not one of"},
      {"labels { key: 'a b' }", "labels: "}};
  for (const auto& [settings, words] : cases) {
    EXPECT_FAILS(Create<v1::Fabric>("fabrics/g", settings), kInvalidArgument, words);
  }
  EXPECT_OK(Create<v1::Fabric>("fabrics/g", "transport_policy: '^efa'"));
  EXPECT_TRUE(manager->lookup().FindFabric("g")->direct_local);
  EXPECT_OK(Update<v1::Fabric>("fabrics/g", "transport_policy: ' UDP '"));
  EXPECT_FALSE(manager->lookup().FindFabric("g")->direct_local);
  EXPECT_FAILS(Create<v1::Endpoint>(kEndpoint, "send_queue_size: 2000000"), kInvalidArgument,
               "send_queue_size: ");
  EXPECT_FAILS(Create<v1::Region>(kRegion), kInvalidArgument, "size_bytes: ");
  EXPECT_FAILS(Create<v1::Region>(kRegion, "size_bytes: 18446744073709551615"), kInvalidArgument,
               "size_bytes: ");
  EXPECT_FAILS(Create<v1::Transfer>(kDomain + "/transfers/t",
                                    "source: 'f/d/r' destination: 'h:1/other/d/r'"),
               kInvalidArgument, "destination: nothing crosses");
  EXPECT_FAILS(Create<v1::Endpoint>("fabrics/x/domains/d/endpoints/e"), kNotFound, "fabric x ");
}

TEST_F(ProvisioningTest, CallersCannotSetOutputFields) {
  EXPECT_OK(Create<v1::Region>(kRegion, "size_bytes: 1 ephemeral: true state: STATE_FILLING"));
  EXPECT_FALSE(Get<v1::Region>(kRegion).ephemeral());
  EXPECT_EQ(RegionState(), v1::Region::STATE_READY);
}

TEST_F(ProvisioningTest, RetriedCreateReturnsTheFirstResultEvenAfterRestart) {
  CreateRequest request = Request<v1::Endpoint>(kEndpoint);
  request.request_id = "one";
  const Created first = Api().Create(request).value();
  EXPECT_OK(Restart());
  const Created second = Api().Create(request).value();
  EXPECT_TRUE(first.is_new && !second.is_new);
  EXPECT_EQ(EtagOf(first.resource), EtagOf(second.resource));
  request.request_id = "two";
  EXPECT_FAILS(Api().Create(request), kAlreadyExists, "endpoint f/d/e");
}

TEST_F(ProvisioningTest, ValidateOnlyChangesNothing) {
  CreateRequest request = Request<v1::Region>(kRegion, "size_bytes: 10 retain: true");
  request.validate_only = true;
  EXPECT_OK(Api().Create(request));
  request.resource = Parse<v1::Region>("size_bytes: 99999999");
  EXPECT_FAILS(Api().Create(request), kResourceExhausted, "--region-budget");
  ExpectNoTraceOfRegions();

  const std::string etag = Get<v1::Fabric>(kFabric).etag();
  EXPECT_NE(EtagOf(Update<v1::Fabric>(kFabric, "secret: 's'", {}, true).value()), etag);
  EXPECT_OK(Api().Delete({.name = kFabric, .force = true, .validate_only = true}));
  EXPECT_EQ(Get<v1::Fabric>(kFabric).etag(), etag);
}

TEST_F(ProvisioningTest, UpdateFollowsTheMaskAndTheEtag) {
  const std::string first = Get<v1::Domain>(kDomain).etag();
  EXPECT_EQ(EtagOf(Update<v1::Domain>(kDomain, "", {"quota", "labels"}).value()), first);
  EXPECT_OK(Update<v1::Domain>(
      kDomain, "labels {key: 'a' value: '1'} labels {key: 'b'} quota {max_endpoints: 3}"));
  EXPECT_OK(Update<v1::Domain>(kDomain, "labels {key: 'c.d'} quota {max_registered_bytes: 9}",
                               {"labels.b", "labels.c.d", "quota.max_registered_bytes"}));
  const auto domain = Get<v1::Domain>(kDomain);
  EXPECT_EQ(domain.quota().ShortDebugString(), "max_endpoints: 3 max_registered_bytes: 9");
  EXPECT_TRUE(domain.labels().size() == 2 && domain.labels().contains("c.d"));

  EXPECT_FAILS(Update<v1::Domain>(kDomain, "etag: '" + first + "'"), kAborted, "etag: ");
  EXPECT_FAILS(Api().Delete({Kind::kDomain, kDomain, false, first}), kAborted, "etag: ");
  EXPECT_FAILS(Update<v1::Domain>(kDomain, "", {"usage"}), kInvalidArgument, "update_mask: ");
  EXPECT_OK(Update<v1::Domain>(kDomain, "", {"*"}));
  EXPECT_TRUE(Get<v1::Domain>(kDomain).labels().empty());
  EXPECT_FALSE(Get<v1::Domain>(kDomain).has_quota());

  EXPECT_OK(Create<v1::Region>(kRegion, "size_bytes: 10"));
  EXPECT_OK(Update<v1::Region>(kRegion, "size_bytes: 10", {"size_bytes"}));
  EXPECT_FAILS(Update<v1::Region>(kRegion, "size_bytes: 11"), kInvalidArgument, "cannot change");
}

TEST_F(ProvisioningTest, SecretIsNeverShownAndChangingItEndsConnections) {
  EXPECT_EQ(manager->lookup().FindFabric("f")->secret, "");
  EXPECT_OK(Update<v1::Fabric>(kFabric, "secret: 'hush'"));
  EXPECT_OK(Update<v1::Fabric>(kFabric, "peer_timeout {seconds: 2}", {"*"}));
  EXPECT_EQ(notes.fabrics_removed, 1);
  const auto fabric = Get<v1::Fabric>(kFabric);
  EXPECT_TRUE(fabric.secret().empty() && fabric.secret_set());
  const FabricInfo info = manager->lookup().FindFabric("f").value();
  EXPECT_EQ(info.secret, "hush");
  EXPECT_EQ(notes.fabrics.at(info.id).peer_timeout, std::chrono::seconds(2));
}

TEST_F(ProvisioningTest, DevelopmentSecretAppliesOnlyInDevelopment) {
  options.dev = true;
  EXPECT_OK(Restart());
  EXPECT_OK(manager->attachments().Attach("default/default"));
  EXPECT_NE(manager->lookup().FindFabric("f")->secret, "");
  options.dev = false;
  EXPECT_OK(Restart());
  EXPECT_EQ(manager->lookup().FindFabric("default")->secret, "");
}

TEST_F(ProvisioningTest, ListPagesThroughWildcardsAndFilters) {
  EXPECT_OK(Create<v1::Domain>(kDomain + "2"));
  for (const char* name : {"/endpoints/a", "/endpoints/b", "2/endpoints/c"}) {
    EXPECT_OK(Create<v1::Endpoint>(kDomain + name, "labels {key: 'team' value: 'ml'}"));
  }
  EXPECT_OK(Create<v1::Endpoint>(kEndpoint));
  const auto list = [&](const std::string& parent, const std::string& filter) {
    std::string ids;
    ListRequest request{Kind::kEndpoint, parent, filter, 2};
    do {
      const Page page = Api().List(request).value();
      for (const Resource& each : page.resources) ids += Shorten(NameOf(each)).id;
      ids += "|";
      request.page_token = page.next_page_token;
    } while (!request.page_token.empty());
    return ids;
  };
  EXPECT_EQ(list("fabrics/-/domains/-", ""), "ab|ec|");
  EXPECT_EQ(list("fabrics/-/domains/d2", ""), "c|");
  EXPECT_EQ(list(kDomain, "team = ml"), "ab|");
  EXPECT_EQ(list(kDomain, "!team"), "e|");
  EXPECT_EQ(list(kDomain, "team,team!=ml"), "|");

  const std::string token = Api().List({Kind::kEndpoint, kDomain, "", 1})->next_page_token;
  EXPECT_FAILS(Api().List({Kind::kEndpoint, kDomain, "a", 1, token}), kInvalidArgument, "token");
  EXPECT_FAILS(Api().List({Kind::kEndpoint, kDomain, "=x"}), kInvalidArgument, "filter: ");
  EXPECT_FAILS(Api().List({Kind::kEndpoint, "fabrics/x/domains/-"}), kNotFound, "fabric x");
}

TEST_F(ProvisioningTest, ParentNeedsForceAndSparesItsNeighbours) {
  EXPECT_OK(Create<v1::Fabric>("fabrics/f.2"));
  EXPECT_OK(Create<v1::Fabric>("fabrics/f0"));
  EXPECT_OK(Put("bytes"));
  EXPECT_FAILS(Delete(kFabric), kFailedPrecondition, "still holds domain f/d and 1 more");
  EXPECT_OK(Delete(kFabric, true));
  EXPECT_TRUE(RegionFiles().empty());
  EXPECT_FAILS(Delete(kFabric), kNotFound, "");
  EXPECT_OK(Api().Delete({.name = kFabric, .allow_missing = true}));
  EXPECT_OK(Restart());
  EXPECT_EQ(Api().List({})->resources.size(), 2U);
}

TEST_F(ProvisioningTest, WatchGivesStateThenChanges) {
  EXPECT_OK(Create<v1::Endpoint>(kEndpoint));
  const std::string pattern = "fabrics/-/domains/d/endpoints/-";
  const auto all = Api().Watch(Kind::kEndpoint, pattern, "").value();
  const auto labelled = Api().Watch(Kind::kEndpoint, pattern, "x").value();
  EXPECT_OK(Update<v1::Endpoint>(kEndpoint, "labels {key: 'x'}"));
  EXPECT_OK(Update<v1::Endpoint>(kEndpoint, "", {"labels"}));
  EXPECT_OK(manager->endpoints().CreateEndpoint(Attach(), "p", kLimits, MakeUplink()));
  EXPECT_OK(Delete(kDomain, true));
  EXPECT_EQ(Drain(*all), "E:e S U:e U:e C:p D:e D:p ");
  EXPECT_EQ(Drain(*labelled), "S C:e D:e ");
}

TEST_F(ProvisioningTest, WatchesAreBoundedInBacklog) {
  const std::shared_ptr<Watch> watch = Api().Watch(Kind::kFabric, kFabric, "").value();
  for (size_t i = 0; i < Watch::kMaxBacklog; ++i) watch->Push({Change::Type::kUpdated});
  EXPECT_FAILS(watch->Next({}), kResourceExhausted, "watch again");
}

TEST_F(ProvisioningTest, FailureAtEachStepOfACreateLeavesNothing) {
  const auto expect_refused = [&](uint64_t size, absl::StatusCode code, const std::string& words) {
    SCOPED_TRACE(words);
    const std::string settings = "retain: true size_bytes: " + std::to_string(size);
    EXPECT_FAILS(Create<v1::Region>(kRegion, settings), code, words);
    ExpectNoTraceOfRegions();
  };
  const auto watch = Api().Watch(Kind::kRegion, kRegion, "").value();
  EXPECT_OK(Update<v1::Fabric>(kFabric, "quota {max_registered_bytes: 33554432}"));
  expect_refused(64 * kMiB, kResourceExhausted, "quota.max_registered_bytes");
  expect_refused(17 * kMiB, kResourceExhausted, "--region-budget");
  {
    const FullDisk full(8 * kKiB);
    expect_refused(kMiB, kResourceExhausted, "allocating");
    expect_refused(1, kResourceExhausted, "resources.db");
  }
  notes.refuse = true;
  expect_refused(1, kInternal, "refused");
  EXPECT_EQ(Drain(*watch), "S ");
  EXPECT_OK(Restart());
  ExpectNoTraceOfRegions();
}

TEST_F(ProvisioningTest, FullDiskChangesNothing) {
  EXPECT_OK(Put("bytes"));
  {
    const FullDisk full(0);
    EXPECT_FAILS(Create<v1::Fabric>("fabrics/g"), kResourceExhausted, "disk is full");
    EXPECT_FAILS(Update<v1::Fabric>(kFabric, "secret: 's'"), kResourceExhausted, "");
    EXPECT_FAILS(Delete(kFabric, true), kResourceExhausted, "");
  }
  EXPECT_EQ(notes.fabrics.size(), 1U);
  EXPECT_FALSE(Get<v1::Fabric>(kFabric).secret_set());
  EXPECT_EQ(Cat().value(), "bytes");
  EXPECT_OK(Create<v1::Fabric>("fabrics/g"));
}

TEST_F(ProvisioningTest, RacingCreatesAndForcedDeletesLeaveTheBooksBalanced) {
  std::atomic<bool> stop = false;
  std::thread provisioner([&] {
    while (!stop) Put("bytes").IgnoreError(), Delete(kRegion).IgnoreError();
  });
  std::thread program([&] {
    while (!stop) {
      const auto attachment = manager->attachments().Attach("f/d");
      if (!attachment.ok()) continue;
      manager->endpoints().CreateEndpoint(attachment->id, "", kLimits, MakeUplink()).IgnoreError();
      manager->program_regions().CreateRegion(attachment->id, MakeClientRegion("")).IgnoreError();
      manager->attachments().Detach(attachment->id);
      std::this_thread::yield();
    }
  });
  for (int round = 0; round < 50; ++round) {
    EXPECT_OK(Delete(kDomain, true));
    EXPECT_OK(Create<v1::Domain>(kDomain));
  }
  stop = true;
  provisioner.join();
  program.join();
  ExpectNoTraceOfRegions();
  EXPECT_TRUE(notes.endpoints.empty());
  EXPECT_OK(Restart());
  ExpectNoTraceOfRegions();
}

TEST_F(ProvisioningTest, RunningTransfersAreBounded) {
  const std::string ends = "source: 'f/d/a' destination: 'f/d/b'";
  const std::string prefix = kDomain + "/transfers/t";
  EXPECT_OK(Update<v1::Fabric>(kFabric, "quota { max_transfers: 1000 }"));
  for (size_t i = 0; i < 64; ++i) {
    EXPECT_OK(Create<v1::Transfer>(prefix + std::to_string(i), ends));
  }
  EXPECT_FAILS(Create<v1::Transfer>(prefix, ends), kResourceExhausted, "share is 64 of 64");
  EXPECT_OK(Delete(prefix + "0", true));
  EXPECT_OK(Create<v1::Transfer>(prefix, ends));
}

TEST_F(ProvisioningTest, TransferRecordKeepsOnlyItsEnd) {
  const std::string name = kDomain + "/transfers/t";
  EXPECT_OK(Create<v1::Transfer>(name, "source: 'f/d/a' destination: '[::1]:7/f/d/b'"));
  auto report = Get<v1::Transfer>(name);
  report.set_transferred_bytes(5);
  EXPECT_TRUE(Records().Report(report));
  EXPECT_EQ(Get<v1::Transfer>(name).transferred_bytes(), 5U);
  EXPECT_FAILS(Delete(name), kFailedPrecondition, "is running");
  EXPECT_OK(Restart());
  EXPECT_EQ(Api().ListRunningTransfers().size(), 1U);

  report.set_state(v1::Transfer::STATE_SUCCEEDED);
  EXPECT_TRUE(Records().Report(report));
  EXPECT_FALSE(Records().Report(report));
  EXPECT_OK(Restart());
  EXPECT_EQ(Get<v1::Transfer>(name).state(), v1::Transfer::STATE_SUCCEEDED);
  EXPECT_OK(Delete(kDomain));
}

}  // namespace
}  // namespace weft::resources
