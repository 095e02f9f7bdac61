#include <sys/mman.h>

#include <future>

#include "tests/unit/resources/manager_fixture.h"

namespace weft::resources {
namespace {

using AttachmentTest = ManagerTest;

TEST_F(AttachmentTest, ProgramsResourcesShowCountAndGoWithIt) {
  EXPECT_OK(Update<v1::Domain>(kDomain, "quota {max_endpoints: 1 max_registered_bytes: 150}"));
  std::vector<EndpointId> closed;
  manager->lookup().OnEndpointClosed([&](const EndpointInfo& info) { closed.push_back(info.id); });
  const AttachmentId program = Attach();
  const EndpointId id =
      manager->endpoints().CreateEndpoint(program, "e", kLimits, MakeUplink()).value().id;
  EXPECT_OK(manager->program_regions().CreateRegion(program, MakeClientRegion("r")));
  EXPECT_TRUE(Get<v1::Endpoint>(kEndpoint).ephemeral());
  EXPECT_EQ(manager->lookup().ListOpenEndpoints().size(), 1U);

  EXPECT_FAILS(Create<v1::Endpoint>(kEndpoint + "2"), kResourceExhausted, "quota.max_endpoints");
  EXPECT_FAILS(manager->program_regions().CreateRegion(program, MakeClientRegion("")),
               kResourceExhausted, "f/d");
  EXPECT_FAILS(Delete(kDomain), kFailedPrecondition, "force");
  EXPECT_FAILS(Delete(kRegion), kFailedPrecondition, "belongs to a program");
  EXPECT_FAILS(Update<v1::Endpoint>(kEndpoint, ""), kFailedPrecondition, "belongs to a program");

  manager->attachments().Detach(program);
  EXPECT_EQ(closed, std::vector{id});
  ExpectNoTraceOfRegions();
  EXPECT_OK(Delete(kDomain));
}

TEST_F(AttachmentTest, ProvisionedEndpointTakesOneProgramAndANewIdEachTime) {
  EXPECT_OK(Create<v1::Endpoint>(kEndpoint, "capabilities: CAPABILITY_RMA send_queue_size: 7"));
  const AttachmentId first = Attach();
  const AttachmentId second = Attach();
  EXPECT_FAILS(manager->endpoints().ResolveEndpoint(second, "e"), kNotFound, "no program has");
  const EndpointInfo opened =
      manager->endpoints().OpenProvisionedEndpoint(first, "e", MakeUplink()).value();
  EXPECT_EQ(opened.limits.capabilities, Capabilities::kRma);
  EXPECT_EQ(opened.limits.send_queue_size, 7U);
  EXPECT_EQ(manager->endpoints().ResolveEndpoint(second, "f/d/e")->id, opened.id);
  EXPECT_EQ(Get<v1::Endpoint>(kEndpoint).address().size(), Address::kSize);
  EXPECT_FAILS(manager->endpoints().OpenProvisionedEndpoint(second, "e", MakeUplink()),
               kFailedPrecondition, "one program");
  EXPECT_FAILS(manager->endpoints().CloseEndpoint(second, opened.id), kNotFound, "");

  manager->attachments().Detach(first);
  EXPECT_EQ(Get<v1::Endpoint>(kEndpoint).state(), v1::Endpoint::STATE_DETACHED);
  EXPECT_NE(manager->endpoints().OpenProvisionedEndpoint(second, "e", MakeUplink()).value().id,
            opened.id);
}

TEST_F(AttachmentTest, NothingCrossesFabrics) {
  EXPECT_OK(Create<v1::Fabric>("fabrics/g"));
  EXPECT_OK(Create<v1::Domain>("fabrics/g/domains/d"));
  EXPECT_OK(Put("bytes"));
  const EndpointId id =
      manager->endpoints().CreateEndpoint(Attach(), "e", kLimits, MakeUplink()).value().id;
  const AttachmentInfo stranger = manager->attachments().Attach("g/d").value();
  EXPECT_FAILS(manager->endpoints().ResolveEndpoint(stranger.id, "f/d/e"), kPermissionDenied,
               "crosses");
  EXPECT_FAILS(manager->program_regions().OpenRegion(stranger.id, "f/d/r"), kPermissionDenied,
               "crosses");
  EXPECT_FAILS(manager->endpoints().FindEndpoint(stranger.fabric.id, id), kNotFound, "");
  EXPECT_FAILS(manager->region_access().OpenRegion({"f/domains/d", "", "r"}, Requester::kPeer),
               kInvalidArgument, "");
}

TEST_F(AttachmentTest, FailedOpenLeavesNothing) {
  const AttachmentId program = Attach();
  ClientRegion unsealed = MakeClientRegion("r");
  unsealed.memory.Reset(memfd_create("unsealed", 0));
  EXPECT_FAILS(manager->program_regions().CreateRegion(program, std::move(unsealed)),
               kInvalidArgument, "sealed");
  EXPECT_FAILS(manager->endpoints().CreateEndpoint(program, "a/b", kLimits, {}), kInvalidArgument,
               "name: ");
  {
    ClientRegion region = MakeClientRegion("r");
    const FullDisk full(0);
    EXPECT_FAILS(manager->endpoints().CreateEndpoint(program, "e", kLimits, {}), kResourceExhausted,
                 "full");
    EXPECT_FAILS(manager->program_regions().CreateRegion(program, std::move(region)),
                 kResourceExhausted, "full");
  }
  notes.refuse = true;
  EXPECT_FAILS(manager->endpoints().CreateEndpoint(program, "e", kLimits, {}), kInternal,
               "refused");
  ExpectNoTraceOfRegions();
  EXPECT_TRUE(notes.endpoints.empty());
}

TEST_F(AttachmentTest, ForcedDeleteRevokesWithNoLockHeld) {
  const AttachmentId program = Attach();
  const EndpointId id =
      manager->endpoints().CreateEndpoint(program, "e", kLimits, MakeUplink()).value().id;
  const RegionKey key =
      manager->program_regions().CreateRegion(program, MakeClientRegion("r")).value().key;
  const auto mapping = notes.regions.at(key).mapping;
  EXPECT_EQ(LiveKey(*mapping, 100), key);
  std::vector<EndpointId> revoked;
  manager->attachments().OnRevoked([&](const Revocation& revocation) {
    revoked.push_back(revocation.endpoint);
    manager->attachments().Detach(revocation.attachment);
  });
  EXPECT_OK(Delete(kFabric, true));
  EXPECT_EQ(revoked, (std::vector<EndpointId>{id, 0}));
  EXPECT_EQ(LiveKey(*mapping, 100), 0U);
  EXPECT_TRUE(notes.endpoints.empty() && notes.regions.empty() && notes.fabrics.empty());
  EXPECT_OK(Restart());
  EXPECT_TRUE(manager->attachments().ListReservedAttachments().empty());
}

TEST_F(AttachmentTest, SlowDeregistrationHoldsUpOnlyItsOwnReport) {
  const AttachmentId program = Attach();
  const RegionKey key =
      manager->program_regions().CreateRegion(program, MakeClientRegion("r")).value().key;
  EXPECT_OK(manager->endpoints().CreateEndpoint(program, "e", kLimits, MakeUplink()));
  bool revoked = false;
  manager->attachments().OnRevoked([&](const Revocation&) { revoked = true; });
  std::vector<std::future<void>> others;
  notes.await_devices = [&] {
    EXPECT_FALSE(revoked);
    others.push_back(std::async(std::launch::async, [this] {
      Attach();
      EXPECT_OK(Update<v1::Domain>(kDomain, "quota {max_endpoints: 9}"));
    }));
    EXPECT_EQ(others.back().wait_for(std::chrono::seconds(20)), std::future_status::ready);
  };
  EXPECT_OK(manager->program_regions().CloseRegion(program, key));
  EXPECT_OK(Delete(kEndpoint, true));
  EXPECT_TRUE(revoked);
  EXPECT_EQ(others.size(), 2U);
  notes.await_devices = nullptr;
}

TEST_F(AttachmentTest, RestartReservesNamesIdsKeysAndQuotaUntilResumed) {
  EXPECT_OK(Create<v1::Endpoint>(kEndpoint));
  const AttachmentId program = Attach();
  const EndpointId provisioned =
      manager->endpoints().OpenProvisionedEndpoint(program, "e", MakeUplink())->id;
  const EndpointId own =
      manager->endpoints().CreateEndpoint(program, "own", kLimits, MakeUplink())->id;
  const RegionKey key =
      manager->program_regions().CreateRegion(program, MakeClientRegion("r"))->key;
  const RegionKey dropped =
      manager->program_regions().CreateRegion(program, MakeClientRegion("dropped"))->key;
  const RegionKey read_key =
      manager->region_access().OpenRegion(kShortRegion, Requester::kPeer)->key;

  EXPECT_OK(Restart());
  EXPECT_EQ(manager->attachments().ListReservedAttachments(), std::vector{program});
  EXPECT_EQ(notes.reserved, (std::set{provisioned, own, key, dropped}));
  EXPECT_EQ(Get<v1::Domain>(kDomain).usage().registered_bytes(), 200U);
  EXPECT_EQ(Get<v1::Endpoint>(kEndpoint).state(), v1::Endpoint::STATE_RESERVED);
  const AttachmentId other = Attach();
  EXPECT_EQ(manager->endpoints().ResolveEndpoint(other, "own")->id, own);
  EXPECT_FAILS(manager->endpoints().CreateEndpoint(other, "own", kLimits, {}), kAlreadyExists, "");
  EXPECT_FAILS(manager->endpoints().ResumeEndpoint(other, own, MakeUplink()), kNotFound, "");
  EXPECT_FAILS(manager->program_regions().OpenRegion(other, "r"), kAborted, "re-attach");

  EXPECT_OK(manager->attachments().Resume(program));
  EXPECT_FAILS(manager->attachments().Resume(program), kAborted, "");
  EXPECT_EQ(
      manager->endpoints().ResumeEndpoint(program, own, MakeUplink())->limits.receive_queue_size,
      16U);
  ClientRegion region = MakeClientRegion("r");
  region.resume_key = key;
  EXPECT_EQ(manager->program_regions().CreateRegion(program, std::move(region))->key, key);
  EXPECT_EQ(manager->region_access().OpenRegion(kShortRegion, Requester::kPeer)->key, read_key);
  manager->attachments().FinishResuming(program);
  EXPECT_TRUE(notes.reserved.empty());
  EXPECT_EQ(Get<v1::Endpoint>(kEndpoint).state(), v1::Endpoint::STATE_DETACHED);

  EXPECT_OK(Restart());
  EXPECT_EQ(notes.reserved, (std::set{own, key}));
  manager->attachments().Detach(program);
  EXPECT_TRUE(notes.reserved.empty());
  EXPECT_FAILS(manager->attachments().Resume(program), kNotFound, "");
}

}  // namespace
}  // namespace weft::resources
