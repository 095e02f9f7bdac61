#include <algorithm>
#include <string>

#include "tests/conformance/fixture.h"

namespace weft::testing {
namespace {

TEST_P(Conformance, ARegionIsOpenedByNameAndMappedOnlyInItsDomain) {
  const Region owned = far_domain_.CreateRegion(20 * kMiB, {.name = "r"}).OrThrow();
  const Region opened = near_domain_.OpenRegion(Far("r")).OrThrow();
  EXPECT_EQ(opened.name(), Far("r"));
  EXPECT_EQ(opened.size(), owned.size());
  EXPECT_EQ(opened.bytes().empty(), GetParam() != Path::kSameDomain);
}

TEST_P(Conformance, AFullQueueOfWritesAllLand) {
  constexpr size_t kSize = 2048;
  constexpr size_t kCount = 1024;
  const Region owned = far_domain_.CreateRegion(kCount * kSize, {.name = "r"}).OrThrow();
  const Region opened = near_domain_.OpenRegion(Far("r")).OrThrow();
  const Bytes source = Pattern(owned.size(), 3);
  for (size_t at = 0; at < source.size(); at += kSize) {
    ASSERT_OK(a()->Write(opened, at, {&source[at], kSize}));
  }
  EXPECT_TRUE(Fails(a()->Write(opened, 0, {}), ErrorCode::kTryAgain));
  for (size_t i = 0; i < kCount; ++i) ASSERT_OK(Next(a()).status);
  EXPECT_TRUE(HasPattern(owned.bytes(), 3));
}

TEST_P(Conformance, AProvisionedRegionNeedsNoProgramAtItsEnd) {
  far().Control({"create", "region", far_domain_.name() + "/r", "--size", "1MiB"});
  const Region opened = near_domain_.OpenRegion(Far("r")).OrThrow();
  const Bytes source = Pattern(kMiB, 6);
  ASSERT_OK(a()->Write(opened, 0, source));
  ASSERT_OK(Next(a()).status);
  Bytes read(kMiB);
  ASSERT_OK(b()->Read(far_domain_.OpenRegion("r").OrThrow(), 0, read));
  ASSERT_OK(Next(b()).status);
  EXPECT_TRUE(HasPattern(read, 6));

  far().Control({"delete", "region", far_domain_.name() + "/r", "--force"});
  ASSERT_OK(a()->Write(opened, 0, source));
  EXPECT_TRUE(Fails(Next(a()).status, ErrorCode::kInvalidKey, Far("r")));
}

TEST_P(Conformance, RangesAndRightsAreEnforced) {
  const Region readable =
      far_domain_.CreateRegion(4096, {"r", Access::kRead, Access::kRead}).OrThrow();
  const Region hidden =
      far_domain_.CreateRegion(4096, {"h", Access::kNone, Access::kNone}).OrThrow();
  Fill(readable.bytes(), 8);
  EXPECT_TRUE(Fails(near_domain_.OpenRegion(Far("h")).status(), ErrorCode::kPermissionDenied));
  EXPECT_TRUE(Fails(near_domain_.OpenRegion(Far("x")).status(), ErrorCode::kNotFound, "x"));

  const Region opened = near_domain_.OpenRegion(Far("r")).OrThrow();
  EXPECT_EQ(opened.access(), Access::kRead);
  EXPECT_TRUE(opened.bytes().empty());
  Bytes bytes(4096);
  EXPECT_TRUE(Fails(a()->Write(opened, 0, bytes), ErrorCode::kPermissionDenied, Far("r")));
  EXPECT_TRUE(Fails(a()->Read(opened, 1, bytes), ErrorCode::kOutOfRange, "4096"));
  EXPECT_TRUE(Fails(a()->Read(opened, UINT64_MAX - 5, bytes), ErrorCode::kOutOfRange));
  ASSERT_OK(a()->Read(opened, 0, bytes));
  ASSERT_OK(Next(a()).status);
  EXPECT_TRUE(HasPattern(bytes, 8));
}

TEST_P(Conformance, AnOldHandleNeverReachesANewRegionOfTheSameName) {
  Region owned = far_domain_.CreateRegion(4096, {.name = "r"}).OrThrow();
  const Region opened = near_domain_.OpenRegion(Far("r")).OrThrow();
  ASSERT_OK(owned.Close());
  owned = far_domain_.CreateRegion(4096, {.name = "r"}).OrThrow();
  Fill(owned.bytes(), 1);
  Bytes bytes(4096);
  for (const size_t size : {0, 8, 4096}) {
    ASSERT_OK(a()->Write(opened, 0, {bytes.data(), size}));
    EXPECT_TRUE(Fails(Next(a()).status, ErrorCode::kInvalidKey, Far("r")));
    ASSERT_OK(a()->Read(opened, 0, {bytes.data(), size}));
    EXPECT_TRUE(Fails(Next(a()).status, ErrorCode::kInvalidKey, Far("r")));
  }
  EXPECT_TRUE(HasPattern(owned.bytes(), 1));
  EXPECT_EQ(bytes, Bytes(4096));
}

TEST_P(Conformance, AReceiverPullsFromARegionWhileTheSenderDoesNotPoll) {
  Exchange(a(), b());
  const Region region = near_domain_.CreateRegion(2 * kMiB).OrThrow();
  Fill(region.bytes(), 5);
  ASSERT_OK(a()->Send(to_b_, region.bytes()));
  // Another domain of the node may not map the region, so there the sender has to copy.
  a().polling = GetParam() == Path::kOtherDomain;
  Bytes into(region.size());
  ASSERT_OK(b()->Receive(into));
  ASSERT_OK(Next(b()).status);
  EXPECT_TRUE(HasPattern(into, 5));
}

TEST_P(Conformance, AReadThatOutlastsAWholeFillHasOneVersion) {
  constexpr size_t kSize = 32 * kMiB;
  const Region owned = far_domain_.CreateRegion(kSize, {.name = "r"}).OrThrow();
  const Region next = far_domain_.CreateRegion(kSize, {.name = "next"}).OrThrow();
  std::ranges::fill(owned.bytes(), std::byte{1});
  Fill(next.bytes(), 2);
  const Region opened = near_domain_.OpenRegion(Far("r")).OrThrow();
  Bytes into(kSize);
  ASSERT_OK(a()->Read(opened, 0, into));
  // Unless the region is mapped, the rest moves only when the program polls again.
  PollUntil([&] { return into.front() == std::byte{1}; });
  const bool finished = into.back() == std::byte{1};

  far().Control({"copy", next.name(), owned.name()});

  ASSERT_OK(Next(a()).status);
  EXPECT_TRUE(finished ? into == Bytes(kSize, std::byte{1}) : HasPattern(into, 2));
  EXPECT_EQ(owned.Generation().OrThrow(), 1U);
}

TEST_P(Conformance, ADraftAppearsOnlyWhenItIsCommitted) {
  for (const bool retain : {false, true}) {
    const std::string name = retain ? "retained" : "brief";
    Region draft = far_domain_.DraftRegion(kMiB, {.name = name, .retain = retain}).OrThrow();
    Fill(draft.bytes(), 4);
    EXPECT_TRUE(Fails(near_domain_.OpenRegion(Far(name)).status(), ErrorCode::kNotFound, name));
    ASSERT_OK(draft.Commit());
    const Region opened = near_domain_.OpenRegion(Far(name)).OrThrow();
    Bytes into(kMiB);
    ASSERT_OK(a()->Read(opened, 0, into));
    ASSERT_OK(Next(a()).status);
    EXPECT_TRUE(HasPattern(into, 4));
    ASSERT_OK(draft.Close());
    EXPECT_EQ(near_domain_.OpenRegion(Far(name)).ok(), retain);
  }
  far().Control({"delete", "region", far_domain_.name() + "/retained"});
}

TEST_P(OnOneNode, ARegionThatCannotBeHadIsRefusedAndLeavesItsNameFree) {
  EXPECT_TRUE(Fails(near_domain_.CreateRegion(0).status(), ErrorCode::kInvalidArgument, "size"));
  EXPECT_TRUE(Fails(near_domain_.CreateRegion(size_t{1} << 45, {.name = "r"}).status(),
                    ErrorCode::kResourceExhausted, "memory"));
  near().Control({"update", "domain", "default/default", "--max-registered", "1MiB"});
  EXPECT_TRUE(Fails(near_domain_.CreateRegion(2 * kMiB, {.name = "r"}).status(),
                    ErrorCode::kResourceExhausted, "quota"));
  const Region region = near_domain_.CreateRegion(kMiB, {.name = "r"}).OrThrow();
  EXPECT_EQ(region.name(), "default/default/r");
}

}  // namespace
}  // namespace weft::testing
