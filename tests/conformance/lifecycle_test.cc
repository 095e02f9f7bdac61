#include <sys/wait.h>

#include <csignal>
#include <filesystem>

#include "tests/conformance/fixture.h"

namespace weft::testing {
namespace {

size_t OpenDescriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

TEST_P(Conformance, WhatWasReportedAsSentArrivesAfterTheSenderCloses) {
  b().polling = false;
  for (uint64_t i = 0; i < 10; ++i) ASSERT_OK(a()->Send(to_b_, {&i, 0}, {.tag = i}));
  for (int i = 0; i < 10; ++i) ASSERT_OK(Next(a()).status);
  EXPECT_OK(a()->Close(std::chrono::seconds(60)));

  b().polling = true;
  for (uint64_t i = 0; i < 10; ++i) {
    ASSERT_OK(b()->Receive({}, {.tag = i}));
    EXPECT_OK(Next(b()).status);
  }
}

TEST_P(Conformance, APeersCloseFailsWhatWaitsOnItAndNothingElse) {
  Exchange(a(), b());
  const Region region = near_domain_.CreateRegion(kMiB).OrThrow();
  const Bytes heap(kMiB);
  ASSERT_OK(a()->Receive({}, {.context = 1}));
  ASSERT_OK(a()->Receive({}, {.tag = 1, .from = to_b_}));
  ASSERT_OK(a()->Send(to_b_, heap));
  ASSERT_OK(a()->Send(to_b_, region.bytes()));
  ASSERT_OK(b()->Close());
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(Fails(Next(a()).status, ErrorCode::kPeerGone, Far("b")));
  EXPECT_TRUE(Fails(a()->Send(to_b_, {}), ErrorCode::kPeerGone, Far("b")));

  // The name follows the program's next life, and the old Peer does not.
  Party& reborn = Join(far_domain_, {.name = "b"});
  EXPECT_EQ(a()->Resolve(Far("b")).OrThrow(), Resolve(a(), reborn));
  EXPECT_NE(Resolve(a(), reborn), to_b_);
  ASSERT_OK(reborn->Send(Resolve(reborn, a()), {}));
  EXPECT_EQ(Next(a()).context, 1);
}

TEST_P(Conformance, AnAddressWhoseEndpointIsGoneFailsTheFirstOperation) {
  ASSERT_OK(b()->Close());
  ASSERT_OK(a()->Receive({}, {.from = to_b_}));
  EXPECT_TRUE(Fails(Next(a()).status, ErrorCode::kPeerGone, Far("b")));
}

TEST_P(Conformance, AMessageThatItsSenderAbandonedIsAnErrorAndNeverStaleBytes) {
  const Region region = near_domain_.CreateRegion(kMiB).OrThrow();
  ASSERT_OK(a()->Send(to_b_, region.bytes()));
  Exchange(a(), b());
  ASSERT_OK(a()->Close());
  Bytes into(kMiB);
  ASSERT_OK(b()->Receive(into));
  EXPECT_TRUE(Fails(Next(b()).status, ErrorCode::kPeerGone, "default/default/a"));
}

TEST_P(Conformance, AProvisionedEndpointHasOneProgramAtATimeUntilItIsDeleted) {
  const std::string name = far_domain_.name() + "/p";
  EXPECT_TRUE(Fails(far_domain_.OpenEndpoint("p").status(), ErrorCode::kNotFound, name));
  far().Control({"create", "endpoint", name});
  Party& p = parties_.emplace_back(Party{.endpoint = far_domain_.OpenEndpoint("p").OrThrow()});
  EXPECT_TRUE(Fails(far_domain_.OpenEndpoint(name).status(), ErrorCode::kBusy, name));
  EXPECT_TRUE(Fails(far_domain_.CreateEndpoint({.name = "p"}).status(), ErrorCode::kAlreadyExists));
  Exchange(a(), p);

  ASSERT_OK(p->Receive({}));
  ASSERT_OK(a()->Receive({}, {.from = a()->Resolve(Far("p")).OrThrow()}));
  far().Control({"delete", "endpoint", name, "--force"});
  EXPECT_TRUE(Fails(Next(p).status, ErrorCode::kClosed, name));
  EXPECT_TRUE(Fails(Next(a()).status, ErrorCode::kPeerGone, name));
  EXPECT_TRUE(Fails(p->Wait().status, ErrorCode::kClosed, name));
}

TEST_P(Conformance, NothingCrossesBetweenFabrics) {
  far().Control({"create", "fabric", "other"});
  far().Control({"create", "domain", "other/d"});
  Domain domain = Domain::Attach({far().socket(), "other/d"}).OrThrow();
  Party& stranger = Join(domain, {.name = "e"});
  const Region region = domain.CreateRegion(4096, {.name = "r"}).OrThrow();
  const std::string node = remote() ? far().address() + "/" : "";
  EXPECT_TRUE(Fails(a()->Resolve(stranger->address()).status(), ErrorCode::kPermissionDenied));
  EXPECT_TRUE(Fails(a()->Resolve(node + "other/d/e").status(), ErrorCode::kPermissionDenied));
  EXPECT_TRUE(
      Fails(near_domain_.OpenRegion(node + "other/d/r").status(), ErrorCode::kPermissionDenied));
  EXPECT_TRUE(Fails(a()->Write(region, 0, {}), ErrorCode::kPermissionDenied));
}

TEST_P(OnOneNode, AParentWithLiveChildrenRefusesToCloseAndAClosedOneLeavesNothing) {
  const size_t descriptors = OpenDescriptors();
  Domain domain = AttachNear().OrThrow();
  Endpoint endpoint = domain.CreateEndpoint().OrThrow();
  Region region = domain.CreateRegion(kMiB).OrThrow();
  ASSERT_OK(endpoint.Send(endpoint.Resolve(endpoint.address()).OrThrow(), region.bytes()));
  EXPECT_TRUE(Fails(region.Close(), ErrorCode::kBusy));
  EXPECT_TRUE(Fails(domain.Close(), ErrorCode::kBusy));
  EXPECT_OK(endpoint.Close());
  EXPECT_OK(region.Close());
  EXPECT_OK(domain.Close());
  EXPECT_TRUE(Fails(endpoint.Receive({}), ErrorCode::kClosed));
  EXPECT_TRUE(Fails(Domain::Attach({near().socket(), "no/such"}).status(), ErrorCode::kNotFound));
  EXPECT_TRUE(Fails(Domain::Attach({near().socket() + "x", "", Timeout::zero()}).status(),
                    ErrorCode::kGatewayUnavailable, near().socket() + "x"));
  EXPECT_EQ(OpenDescriptors(), descriptors);
}

TEST_P(Conformance, AForkedChildCanNeitherUseNorHarmItsParentsHandles) {
  Exchange(a(), b());
  Region region = far_domain_.CreateRegion(4096, {.name = "r"}).OrThrow();
  const pid_t child = fork();
  if (child == 0) {
    const bool refused = a()->Send(to_b_, {}).code() == ErrorCode::kClosed;
    const bool closed = a()->Close().ok() && region.Close().ok() && near_domain_.Close().ok();
    _exit(refused && closed ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  Exchange(a(), b());
  const Region opened = near_domain_.OpenRegion(Far("r")).OrThrow();
  ASSERT_OK(a()->Write(opened, 0, {}));
  EXPECT_OK(Next(a()).status);
}

TEST_P(Conformance, OperationsInFlightSurviveRestartsOfEitherGateway) {
  const Region owned = far_domain_.CreateRegion(8 * kMiB, {.name = "r"}).OrThrow();
  const Region opened = near_domain_.OpenRegion(Far("r")).OrThrow();
  const Region source = near_domain_.CreateRegion(8 * kMiB).OrThrow();
  uint64_t seed = 0;
  for (const int signal : {SIGTERM, SIGKILL}) {
    for (TestGateway& gateway : gateways()) {
      Fill(source.bytes(), ++seed);
      const Bytes heap = Pattern(8 * kMiB, seed);
      std::vector<Bytes> into(2, Bytes(8 * kMiB));
      for (Bytes& bytes : into) ASSERT_OK(b()->Receive(bytes));
      for (uint64_t i = 0; i < 500; ++i)
        ASSERT_OK(b()->Receive({}, {.tag = 0, .ignore = ~0U, .context = i}));
      ASSERT_OK(a()->Send(to_b_, heap));
      ASSERT_OK(a()->Send(to_b_, source.bytes()));
      ASSERT_OK(a()->Write(opened, 0, heap));
      for (uint64_t i = 0; i < 500; ++i) ASSERT_OK(a()->Send(to_b_, {}, {.tag = i}));
      PollUntil([&] { return !b().done.empty(); });

      gateway.Stop(signal);
      gateway.Start();
      for (int i = 0; i < 503; ++i) ASSERT_OK(Next(a()).status);
      for (int i = 0; i < 502; ++i) {
        const Completion done = Next(b());
        ASSERT_OK(done.status);
        ASSERT_EQ(done.tag, done.context);
      }
      EXPECT_TRUE(HasPattern(into[0], seed) && HasPattern(into[1], seed));
      EXPECT_TRUE(HasPattern(owned.bytes(), seed));
    }
  }
  // New peers find the old names.
  Party& c = Join(near_domain_);
  EXPECT_EQ(c->Resolve(Far("b")).OrThrow(), Resolve(c, b()));
  Exchange(c, b());
}

TEST_P(Conformance, ALostGatewayFailsOnlyWhatNeedsItAndTrafficResumesWithIt) {
  Reconfigure({"--peer-timeout", "1s"});
  Exchange(a(), b());
  Party& stranger = Join(far_domain_);
  near().Stop(SIGKILL);
  if (direct()) Exchange(a(), b());
  ASSERT_OK(a()->Receive({}, {.from = Resolve(a(), stranger)}));
  EXPECT_TRUE(Fails(Next(a()).status, ErrorCode::kGatewayUnavailable, "gateway"));

  near().Start();
  // Returns once this attachment is back.
  Join(near_domain_);
  Exchange(a(), b());
}

TEST_P(Conformance, ARegionThatNobodyMapsDiesWithItsGatewayAndTakesNoMoreWrites) {
  far().Control({"create", "region", far_domain_.name() + "/r", "--size", "1MiB"});
  const Region opened = near_domain_.OpenRegion(Far("r")).OrThrow();
  far().Stop(SIGKILL);
  far().Start();
  // Returns once this attachment is back.
  Join(near_domain_);
  ASSERT_OK(a()->Write(opened, 0, {}));
  const Status written = Next(a()).status;
  // A program that maps the region has kept its memory alive.
  if (opened.bytes().empty()) {
    EXPECT_TRUE(Fails(written, ErrorCode::kInvalidKey, Far("r")));
  } else {
    EXPECT_OK(written);
  }
}

TEST_P(Conformance, ARegionDroppedUnderASendLastsUntilTheSendEnds) {
  {
    const Region region = near_domain_.CreateRegion(kMiB, {.name = "r"}).OrThrow();
    Fill(region.bytes(), 3);
    ASSERT_OK(a()->Send(to_b_, region.bytes()));
  }
  Bytes into(kMiB);
  ASSERT_OK(b()->Receive(into));
  EXPECT_OK(Next(b()).status);
  EXPECT_OK(Next(a()).status);
  EXPECT_TRUE(HasPattern(into, 3));
  PollUntil([&] { return near_domain_.OpenRegion("r").status().code() == ErrorCode::kNotFound; });
}

TEST_P(OnOneNode, APeerThatHasGivenUpOnUsSaysSo) {
  // `b` expects a direct channel, and a program that attaches now may not have one.
  near().Control({"update", "fabric", "default", "--transport-policy", "^shm"});
  Domain domain = AttachNear().OrThrow();
  Party& c = Join(domain);
  Resolve(b(), c);
  const Bytes message(kMiB);
  ASSERT_OK(c->Send(Resolve(c, b()), message));
  EXPECT_TRUE(Fails(Next(c).status, ErrorCode::kPeerGone, "given up"));
}

TEST_P(BetweenNodes, SilenceFailsOperationsWhoseBuffersAreThenLeftAlone) {
  Reconfigure({"--peer-timeout", "1s"});
  const Region owned = far_domain_.CreateRegion(kMiB, {.name = "r"}).OrThrow();
  const Region opened = near_domain_.OpenRegion(Far("r")).OrThrow();
  const Region own = near_domain_.CreateRegion(2 * kMiB).OrThrow();
  Exchange(a(), b());
  far().Freeze();
  ASSERT_OK(a()->Send(to_b_, {}, {.tag = 1}));
  ASSERT_OK(Next(a()).status);
  ASSERT_OK(a()->Send(to_b_, own.bytes().first(kMiB), {.tag = 2}));
  ASSERT_OK(a()->Read(opened, 0, own.bytes().last(kMiB)));
  ASSERT_OK(a()->Receive({}, {.from = to_b_}));
  for (int i = 0; i < 3; ++i) {
    EXPECT_TRUE(Fails(Next(a()).status, ErrorCode::kPeerUnreachable, far().address()));
  }
  Fill(own.bytes(), 7);

  far().Thaw();
  ASSERT_OK(b()->Receive({}, {.tag = 1}));
  EXPECT_OK(Next(b()).status);
  Bytes into(kMiB);
  ASSERT_OK(b()->Receive(into, {.tag = 2}));
  EXPECT_TRUE(Fails(Next(b()).status, ErrorCode::kCancelled, "default/default/a"));
  EXPECT_EQ(into, Bytes(kMiB));
  Exchange(a(), b());
  EXPECT_TRUE(HasPattern(own.bytes(), 7));
}

TEST_P(BetweenNodes, ACloseThatCannotDeliverSaysSo) {
  Exchange(a(), b());
  far().Freeze();
  ASSERT_OK(a()->Send(to_b_, {}));
  ASSERT_OK(Next(a()).status);
  EXPECT_TRUE(Fails(a()->Close(std::chrono::milliseconds(20)), ErrorCode::kTimedOut, Far("b")));
  far().Thaw();
}

}  // namespace
}  // namespace weft::testing
