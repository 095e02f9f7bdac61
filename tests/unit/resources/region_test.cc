#include "tests/unit/resources/manager_fixture.h"

namespace weft::resources {
namespace {

using RegionTest = ManagerTest;

TEST_F(RegionTest, PolicyDecidesKeyAndMapping) {
  EXPECT_OK(Create<v1::Domain>(kDomain + "2"));
  EXPECT_OK(Create<v1::Region>(kRegion, "size_bytes: 10 fabric_access: ACCESS_READ"));
  const RegionConfig served = notes.regions.begin()->second;
  const OpenedRegion inside = manager->program_regions().OpenRegion(Attach(), "r").value();
  EXPECT_TRUE(inside.key == served.write_key && inside.memory.valid());
  const OpenedRegion outside =
      manager->program_regions().OpenRegion(Attach("f/d2"), "f/d/r").value();
  EXPECT_TRUE(outside.key == served.read_key && !outside.memory.valid());
  EXPECT_FAILS(manager->region_access().BeginFill(kShortRegion, {10, 1}, Requester::kPeer),
               kPermissionDenied, "");

  EXPECT_OK(Update<v1::Region>(kRegion, "fabric_access: ACCESS_READ_WRITE"));
  EXPECT_TRUE(notes.regions.contains(served.write_key));
  EXPECT_FALSE(
      manager->program_regions().OpenRegion(Attach("f/d2"), "f/d/r").value().memory.valid());

  EXPECT_OK(Update<v1::Region>(kRegion, "fabric_access: ACCESS_NONE"));
  EXPECT_FALSE(notes.regions.contains(served.write_key));
  EXPECT_EQ(LiveKey(*served.mapping, 10), notes.regions.begin()->first);
  EXPECT_FAILS(manager->region_access().OpenRegion(kShortRegion, Requester::kPeer),
               kPermissionDenied, "fabric_access");
  EXPECT_FAILS(manager->region_access().ViewRegion(kShortRegion, served.read_key), kNotFound, "");
}

TEST_F(RegionTest, StreamOfUnknownLengthAppearsOnlyWhenFinished) {
  const auto writer = Api().WriteNewRegion(Request<v1::Region>(kRegion)).value();
  std::string expected;
  for (const char letter : {'a', 'b', 'c'}) {
    const std::string piece(700'001, letter);
    EXPECT_OK(writer->Append(piece));
    expected += piece;
  }
  EXPECT_FAILS(Cat(), kNotFound, "");
  EXPECT_FAILS(Put("other"), kAlreadyExists, "being created");
  EXPECT_EQ(writer->Finish()->size_bytes(), expected.size());
  EXPECT_TRUE(Cat().value() == expected);
  const OpenedRegion opened = manager->program_regions().OpenRegion(Attach(), "r").value();
  EXPECT_TRUE(VerifySealedMemory(opened.memory.get(), RegionFileSize(opened.size)).ok());
}

TEST_F(RegionTest, EmptyStreamMakesAnEmptyRegion) {
  EXPECT_OK(Put(""));
  EXPECT_OK(Restart());
  EXPECT_EQ(Cat().value(), "");
}

TEST_F(RegionTest, BrokenStreamLeavesNothing) {
  const auto begin = [&] {
    return Api().WriteNewRegion(Request<v1::Region>(kRegion, "retain: true size_bytes: 4")).value();
  };
  EXPECT_OK(begin()->Append("abcd"));
  EXPECT_FAILS(begin()->Append("abcde"), kOutOfRange, "data: ");
  EXPECT_FAILS(begin()->Finish(), kInvalidArgument, "0 of the 4 bytes");
  EXPECT_FAILS(Put(std::string(17 * kMiB, 'x')), kResourceExhausted, "--region-budget");
  {
    const FullDisk full(kMiB);
    EXPECT_FAILS(Put(std::string(2 * kMiB, 'x')), kResourceExhausted, options.region_dir);
  }
  EXPECT_OK(Update<v1::Domain>(kDomain, "quota {max_registered_bytes: 4}"));
  EXPECT_FAILS(Put("abcde"), kResourceExhausted, "quota");
  ExpectNoTraceOfRegions();
}

TEST_F(RegionTest, HalfWrittenRegionIsNeverServedAsWhole) {
  EXPECT_OK(Put("abcd"));
  EXPECT_OK(manager->streams().Write(kRegion, 0));  // Dropped before its first byte.
  RegionReader early = manager->streams().Read(kRegion, 0, 0, false).value();
  {
    const auto writer = manager->streams().Write(kRegion, 0).value();
    EXPECT_OK(writer->Append("xy"));
    EXPECT_FAILS(Cat(), kDataLoss, "still being filled");
    EXPECT_FAILS(manager->streams().Write(kRegion, 0), kFailedPrecondition, "another call");
    EXPECT_FAILS(Delete(kRegion), kFailedPrecondition, "being filled");
  }
  std::string piece;
  EXPECT_FAILS(early.Next(piece), kAborted, "rewritten");
  EXPECT_FALSE(notes.regions.begin()->second.readable);
  EXPECT_FAILS(manager->program_regions().OpenRegion(Attach(), "r"), kDataLoss, "incomplete");
  EXPECT_EQ(Cat(/*allow_incomplete=*/true).value(), "xycd");

  const auto write = [&](uint64_t offset, const std::string& bytes) {
    const auto writer = manager->streams().Write(kRegion, offset).value();
    EXPECT_OK(writer->Append(bytes));
    return writer->Finish()->state();
  };
  EXPECT_EQ(write(1, "123"), v1::Region::STATE_INCOMPLETE);
  EXPECT_EQ(write(0, "1234"), v1::Region::STATE_READY);
  EXPECT_EQ(write(3, "!"), v1::Region::STATE_READY);
  EXPECT_EQ(Cat().value(), "123!");
  EXPECT_TRUE(notes.regions.begin()->second.readable);
  EXPECT_FAILS(manager->streams().Read(kRegion, 1, ~uint64_t{0}, false), kOutOfRange, "length: ");
}

TEST_F(RegionTest, FillsRepeatTakeOverAndUndo) {
  const auto begin = [&](uint64_t id) {
    return manager->region_access().BeginFill(kShortRegion, {8, id}, Requester::kPeer).value().key;
  };
  EXPECT_EQ(begin(1), begin(1));
  EXPECT_OK(manager->region_access().EndFill(kShortRegion, 1, FillOutcome::kUntouched));
  ExpectNoTraceOfRegions();

  const RegionKey abandoned = begin(2);
  EXPECT_NE(begin(3), abandoned);
  EXPECT_FAILS(manager->region_access().EndFill(kShortRegion, 2, FillOutcome::kWhole), kAborted,
               "taken over");
  EXPECT_FAILS(manager->region_access().BeginFill(kShortRegion, {9, 4}, Requester::kPeer),
               kFailedPrecondition, "has 8 bytes");

  EXPECT_OK(Restart());
  EXPECT_EQ(RegionState(), v1::Region::STATE_INCOMPLETE);
  EXPECT_OK(manager->region_access().EndFill(kShortRegion, 3, FillOutcome::kWhole));
  EXPECT_OK(manager->region_access().EndFill(kShortRegion, 3, FillOutcome::kPartial));
  EXPECT_EQ(RegionState(), v1::Region::STATE_READY);
}

TEST_F(RegionTest, TruncatedFileFailsThatRegionAlone) {
  options.region_budget_bytes = 4;  // The new memory fits only once the old is given back.
  EXPECT_OK(Restart());
  EXPECT_OK(Put("abcd"));
  const RegionKey key = notes.regions.begin()->first;
  std::filesystem::resize_file(RegionFiles().at(0), 0);
  EXPECT_FAILS(Cat(), kDataLoss, "region f/d/r lost its bytes");
  EXPECT_EQ(RegionState(), v1::Region::STATE_MEMORY_LOST);
  EXPECT_FALSE(notes.regions.contains(key));
  EXPECT_EQ(Cat(/*allow_incomplete=*/true).value(), std::string(4, '\0'));
  EXPECT_EQ(RegionFiles().size(), 1U);
}

}  // namespace
}  // namespace weft::resources
