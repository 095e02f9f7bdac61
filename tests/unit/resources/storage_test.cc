#include <chrono>
#include <string>
#include <utility>
#include <vector>

#include "tests/unit/resources/manager_fixture.h"

namespace weft::resources {
namespace {

using namespace std::chrono_literals;

class StorageTest : public ManagerTest {
 protected:
  size_t Expire(std::chrono::milliseconds elapsed) {
    manager->set_aside().SetGrace(10h);
    return manager->set_aside().Expire(elapsed).size();
  }

  // What would restore the one region of a backup that is taken now.
  v1::RestoreResourceRequest::Start BackUp() {
    v1::RestoreResourceRequest::Start start;
    EXPECT_OK(manager->backups().Write([&](const v1::BackupEntry& entry) {
      if (entry.resource().name() == kFabric) *start.mutable_fabric() = entry.resource();
      if (entry.resource().name() == kRegion) *start.mutable_resource() = entry.resource();
      if (entry.has_end()) *start.mutable_end() = entry.end();
      return absl::OkStatus();
    }));
    return start;
  }

  absl::Status Restore(const v1::RestoreResourceRequest::Start& start, std::string bytes) {
    const auto source = [&](std::string& piece) {
      piece = std::exchange(bytes, "");
      return absl::OkStatus();
    };
    return manager->backups().Restore(start, source).status();
  }
};

TEST_F(StorageTest, GracePeriodAddsUpAcrossRestarts) {
  EXPECT_OK(Put("bytes"));
  EXPECT_OK(Api().Delete({.kind = Kind::kRegion, .name = kRegion, .set_aside = true}));
  EXPECT_EQ(Expire(6h), 0U);
  EXPECT_OK(Restart());
  EXPECT_EQ(Expire(3h), 0U);
  EXPECT_EQ(manager->shared().Describe(Shared::kRegionBudget).used, 5U);
  EXPECT_EQ(Expire(1h), 1U);
  ExpectNoTraceOfRegions();
}

TEST_F(StorageTest, FileThatWasRemovedByHandGivesItsRoomBack) {
  EXPECT_OK(Put("bytes"));
  EXPECT_OK(Api().Delete({.kind = Kind::kRegion, .name = kRegion, .set_aside = true}));
  std::filesystem::remove(RegionFiles().at(0));
  EXPECT_EQ(Expire(0h), 0U);
  ExpectNoTraceOfRegions();
}

TEST_F(StorageTest, WrongBytesMakeNoRegion) {
  EXPECT_OK(Put("bytes"));
  const auto start = BackUp();
  EXPECT_OK(Delete(kRegion));
  EXPECT_FAILS(Restore(start, "byt"), kInvalidArgument, "ended early");
  EXPECT_FAILS(Restore(start, "bytes!"), kInvalidArgument, "more than");
  EXPECT_FAILS(Restore(start, "BYTES"), kInvalidArgument, "checksum");
  ExpectNoTraceOfRegions();
}

TEST_F(StorageTest, RefillThatStoppedPartWayCanBeRepeated) {
  EXPECT_OK(Put("bytes"));
  const auto start = BackUp();
  Stop();
  std::filesystem::remove_all(options.region_dir);
  EXPECT_OK(Restart());
  EXPECT_FAILS(Restore(start, "byt"), kInvalidArgument, "ended early");
  EXPECT_EQ(RegionState(), v1::Region::STATE_INCOMPLETE);
  EXPECT_OK(Restart());
  EXPECT_OK(Restore(start, "bytes"));
  EXPECT_EQ(Cat().value(), "bytes");
}

TEST_F(StorageTest, RegionLeavesOneDamagedFileAtMostAndTakesItAlong) {
  EXPECT_OK(Put("bytes"));
  for (int round = 0; round < 3; ++round) {
    const auto writer = manager->streams().Write(kRegion, 0).value();
    EXPECT_OK(writer->Append("again"));
    EXPECT_OK(writer->Finish());
    for (const auto& file : RegionFiles()) std::filesystem::resize_file(file, 3);
    EXPECT_FAILS(Cat(), kDataLoss, "lost its bytes");
    EXPECT_EQ(manager->set_aside().List().size(), 1U);
  }
  EXPECT_OK(Delete(kRegion));
  ExpectNoTraceOfRegions();
}

}  // namespace
}  // namespace weft::resources
