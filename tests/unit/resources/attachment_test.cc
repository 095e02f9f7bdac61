#include <sys/mman.h>

#include <future>

#include "tests/unit/resources/manager_fixture.h"

namespace weft::resources {
namespace {

using AttachmentTest = ManagerTest;

TEST_F(AttachmentTest, ProgramsResourcesShowCountAndGoWithIt) {
  EXPECT_OK(Update<v1::Domain>(kDomain, "quota {max_endpoints: 1 max_registered_bytes: 150}"));
  std::vector<EndpointId> closed;
  manager->OnEndpointClosed([&](const EndpointInfo& info) { closed.push_back(info.id); });
  const AttachmentId program = Attach();
  const EndpointId id = manager->CreateEndpoint(program, "e", kLimits, MakeUplink()).value().id;
  EXPECT_OK(manager->CreateRegion(program, MakeClientRegion("r")));
  EXPECT_TRUE(Get<v1::Endpoint>(kEndpoint).ephemeral());
  EXPECT_EQ(manager->ListOpenEndpoints().size(), 1U);

  EXPECT_FAILS(Create<v1::Endpoint>(kEndpoint + "2"), kResourceExhausted, "quota.max_endpoints");
  EXPECT_FAILS(manager->CreateRegion(program, MakeClientRegion("")), kResourceExhausted, "f/d");
  EXPECT_FAILS(Delete(kDomain), kFailedPrecondition, "force");
  EXPECT_FAILS(Delete(kRegion), kFailedPrecondition, "belongs to a program");
  EXPECT_FAILS(Update<v1::Endpoint>(kEndpoint, ""), kFailedPrecondition, "belongs to a program");

  manager->Detach(program);
  EXPECT_EQ(closed, std::vector{id});
  ExpectNoTraceOfRegions();
  EXPECT_OK(Delete(kDomain));
}

TEST_F(AttachmentTest, ProvisionedEndpointTakesOneProgramAndANewIdEachTime) {
  EXPECT_OK(Create<v1::Endpoint>(kEndpoint, "capabilities: CAPABILITY_RMA send_queue_size: 7"));
  const AttachmentId first = Attach();
  const AttachmentId second = Attach();
  EXPECT_FAILS(manager->ResolveEndpoint(second, "e"), kNotFound, "no program has");
  const EndpointInfo opened = manager->OpenProvisionedEndpoint(first, "e", MakeUplink()).value();
  EXPECT_EQ(opened.limits.capabilities, Capabilities::kRma);
  EXPECT_EQ(opened.limits.send_queue_size, 7U);
  EXPECT_EQ(manager->ResolveEndpoint(second, "f/d/e")->id, opened.id);
  EXPECT_EQ(Get<v1::Endpoint>(kEndpoint).address().size(), Address::kSize);
  EXPECT_FAILS(manager->OpenProvisionedEndpoint(second, "e", MakeUplink()), kFailedPrecondition,
               "one program");
  EXPECT_FAILS(manager->CloseEndpoint(second, opened.id), kNotFound, "");

  manager->Detach(first);
  EXPECT_EQ(Get<v1::Endpoint>(kEndpoint).state(), v1::Endpoint::STATE_DETACHED);
  EXPECT_NE(manager->OpenProvisionedEndpoint(second, "e", MakeUplink()).value().id, opened.id);
}

TEST_F(AttachmentTest, NothingCrossesFabrics) {
  EXPECT_OK(Create<v1::Fabric>("fabrics/g"));
  EXPECT_OK(Create<v1::Domain>("fabrics/g/domains/d"));
  EXPECT_OK(Put("bytes"));
  const EndpointId id = manager->CreateEndpoint(Attach(), "e", kLimits, MakeUplink()).value().id;
  const AttachmentInfo stranger = manager->Attach("g/d").value();
  EXPECT_FAILS(manager->ResolveEndpoint(stranger.id, "f/d/e"), kPermissionDenied, "crosses");
  EXPECT_FAILS(manager->OpenRegion(stranger.id, "f/d/r"), kPermissionDenied, "crosses");
  EXPECT_FAILS(manager->FindEndpoint(stranger.fabric.id, id), kNotFound, "");
  EXPECT_FAILS(manager->OpenRegion({"f/domains/d", "", "r"}, Requester::kPeer), kInvalidArgument,
               "");
}

TEST_F(AttachmentTest, FailedOpenLeavesNothing) {
  const AttachmentId program = Attach();
  ClientRegion unsealed = MakeClientRegion("r");
  unsealed.memory.Reset(memfd_create("unsealed", 0));
  EXPECT_FAILS(manager->CreateRegion(program, std::move(unsealed)), kInvalidArgument, "sealed");
  EXPECT_FAILS(manager->CreateEndpoint(program, "a/b", kLimits, {}), kInvalidArgument, "name: ");
  {
    ClientRegion region = MakeClientRegion("r");
    const FullDisk full(0);
    EXPECT_FAILS(manager->CreateEndpoint(program, "e", kLimits, {}), kResourceExhausted, "full");
    EXPECT_FAILS(manager->CreateRegion(program, std::move(region)), kResourceExhausted, "full");
  }
  notes.refuse = true;
  EXPECT_FAILS(manager->CreateEndpoint(program, "e", kLimits, {}), kInternal, "refused");
  ExpectNoTraceOfRegions();
  EXPECT_TRUE(notes.endpoints.empty());
}

TEST_F(AttachmentTest, ForcedDeleteRevokesWithNoLockHeld) {
  const AttachmentId program = Attach();
  const EndpointId id = manager->CreateEndpoint(program, "e", kLimits, MakeUplink()).value().id;
  const RegionKey key = manager->CreateRegion(program, MakeClientRegion("r")).value().key;
  const auto mapping = notes.regions.at(key).mapping;
  EXPECT_EQ(LiveKey(*mapping, 100), key);
  std::vector<EndpointId> revoked;
  manager->OnRevoked([&](const Revocation& revocation) {
    revoked.push_back(revocation.endpoint);
    manager->Detach(revocation.attachment);
  });
  EXPECT_OK(Delete(kFabric, true));
  EXPECT_EQ(revoked, (std::vector<EndpointId>{id, 0}));
  EXPECT_EQ(LiveKey(*mapping, 100), 0U);
  EXPECT_TRUE(notes.endpoints.empty() && notes.regions.empty() && notes.fabrics.empty());
  EXPECT_OK(Restart());
  EXPECT_TRUE(manager->ListReservedAttachments().empty());
}

TEST_F(AttachmentTest, SlowDeregistrationHoldsUpOnlyItsOwnReport) {
  const AttachmentId program = Attach();
  const RegionKey key = manager->CreateRegion(program, MakeClientRegion("r")).value().key;
  EXPECT_OK(manager->CreateEndpoint(program, "e", kLimits, MakeUplink()));
  bool revoked = false;
  manager->OnRevoked([&](const Revocation&) { revoked = true; });
  std::vector<std::future<void>> others;
  notes.await_devices = [&] {
    EXPECT_FALSE(revoked);
    others.push_back(std::async(std::launch::async, [this] {
      Attach();
      EXPECT_OK(Update<v1::Domain>(kDomain, "quota {max_endpoints: 9}"));
    }));
    EXPECT_EQ(others.back().wait_for(std::chrono::seconds(20)), std::future_status::ready);
  };
  EXPECT_OK(manager->CloseRegion(program, key));
  EXPECT_OK(Delete(kEndpoint, true));
  EXPECT_TRUE(revoked);
  EXPECT_EQ(others.size(), 2U);
  notes.await_devices = nullptr;
}

TEST_F(AttachmentTest, RestartReservesNamesIdsKeysAndQuotaUntilResumed) {
  EXPECT_OK(Create<v1::Endpoint>(kEndpoint));
  const AttachmentId program = Attach();
  const EndpointId provisioned = manager->OpenProvisionedEndpoint(program, "e", MakeUplink())->id;
  const EndpointId own = manager->CreateEndpoint(program, "own", kLimits, MakeUplink())->id;
  const RegionKey key = manager->CreateRegion(program, MakeClientRegion("r"))->key;
  const RegionKey dropped = manager->CreateRegion(program, MakeClientRegion("dropped"))->key;
  const RegionKey read_key = manager->OpenRegion(kShortRegion, Requester::kPeer)->key;

  EXPECT_OK(Restart());
  EXPECT_EQ(manager->ListReservedAttachments(), std::vector{program});
  EXPECT_EQ(notes.reserved, (std::set{provisioned, own, key, dropped}));
  EXPECT_EQ(Get<v1::Domain>(kDomain).usage().registered_bytes(), 200U);
  EXPECT_EQ(Get<v1::Endpoint>(kEndpoint).state(), v1::Endpoint::STATE_RESERVED);
  const AttachmentId other = Attach();
  EXPECT_EQ(manager->ResolveEndpoint(other, "own")->id, own);
  EXPECT_FAILS(manager->CreateEndpoint(other, "own", kLimits, {}), kAlreadyExists, "");
  EXPECT_FAILS(manager->ResumeEndpoint(other, own, MakeUplink()), kNotFound, "");
  EXPECT_FAILS(manager->OpenRegion(other, "r"), kAborted, "re-attach");

  EXPECT_OK(manager->Resume(program));
  EXPECT_FAILS(manager->Resume(program), kAborted, "");
  EXPECT_EQ(manager->ResumeEndpoint(program, own, MakeUplink())->limits.receive_queue_size, 16U);
  ClientRegion region = MakeClientRegion("r");
  region.resume_key = key;
  EXPECT_EQ(manager->CreateRegion(program, std::move(region))->key, key);
  EXPECT_EQ(manager->OpenRegion(kShortRegion, Requester::kPeer)->key, read_key);
  manager->FinishResuming(program);
  EXPECT_TRUE(notes.reserved.empty());
  EXPECT_EQ(Get<v1::Endpoint>(kEndpoint).state(), v1::Endpoint::STATE_DETACHED);

  EXPECT_OK(Restart());
  EXPECT_EQ(notes.reserved, (std::set{own, key}));
  manager->Detach(program);
  EXPECT_TRUE(notes.reserved.empty());
  EXPECT_FAILS(manager->Resume(program), kNotFound, "");
}

}  // namespace
}  // namespace weft::resources
