#include "dataplane/memory/memory_object.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include "dataplane/memory/staging_map.h"

namespace weft {
namespace {

constexpr uint64_t kBytes = 10 * kKiB;
constexpr RegionKey kKey = 7;

TEST(MemoryObjectTest, AnAccessLearnsOfAFillAndOfARevocation) {
  const UniqueFd file = CreateSealedMemory("region", RegionFileSize(kBytes)).OrThrow();
  const MemoryObject region = MemoryObject::MapRegion(file.get(), kBytes).OrThrow();
  EXPECT_EQ(region.kind(), MemoryKind::kSealed);
  EXPECT_EQ(region.bytes().size(), kBytes);
  auto& trailer = region.mapping()->At<RegionTrailer>(RegionTrailerOffset(kBytes));
  trailer.live_key = kKey;

  const MemoryObject::AccessCheck check = region.BeginAccess(kKey);
  EXPECT_TRUE(check.was_whole() && check.is_live() && check.is_unchanged());
  trailer.stamp = StampOf(1, /*whole=*/false);
  EXPECT_FALSE(check.is_unchanged() || region.whole() || region.IsWholeIn(1));
  trailer.stamp = StampOf(1, /*whole=*/true);
  EXPECT_FALSE(check.is_unchanged() || region.IsWholeIn(0));
  EXPECT_TRUE(region.IsWholeIn(1));

  region.Revoke(kKey + 1);
  EXPECT_TRUE(check.is_live());
  region.Revoke(kKey);
  EXPECT_FALSE(check.is_live());
}

TEST(MemoryObjectTest, TouchingATruncatedFileFails) {
  const UniqueFd file(memfd_create("region", MFD_CLOEXEC));
  ASSERT_EQ(ftruncate(file.get(), RegionFileSize(kBytes)), 0);
  const MemoryObject region = MemoryObject::MapRegion(file.get(), kBytes).OrThrow();
  EXPECT_EQ(region.kind(), MemoryKind::kFile);
  const auto write = [&] { region.bytes().back() = std::byte{1}; };
  EXPECT_TRUE(region.Touch(write));

  ASSERT_EQ(ftruncate(file.get(), 0), 0);
  EXPECT_FALSE(region.Touch(write));
  EXPECT_EQ(MemoryObject::MapRegion(file.get(), kBytes).status().code(), ErrorCode::kDataLoss);
}

TEST(StagingMapTest, EachPartIsAnObjectThatHoldsItsRanges) {
  constexpr uint64_t kSlot = UplinkLayout::kStagingChunkBytes;
  const UniqueFd file = CreateSealedMemory("uplink", UplinkLayout::kFileBytes).OrThrow();
  const auto uplink = std::make_shared<const Mapping>(
      Mapping::Map(file.get(), UplinkLayout::kMappedBytes).OrThrow());
  StagingMap staging(UplinkLayout(*uplink), file.get(), {}, uplink);

  for (const uint64_t slot : {0, 3, 4, 9, 1023}) {
    const std::byte* data = staging.Reach(slot * kSlot, kSlot).OrThrow();
    const MemoryObject& part = staging.PartWith(slot * kSlot, kSlot);
    EXPECT_EQ(part.kind(), MemoryKind::kStaging);
    EXPECT_TRUE(RangeFits(data - part.bytes().data(), kSlot, part.bytes().size()));
    EXPECT_EQ(part.mapping() == uplink, slot < 4);
    EXPECT_TRUE(staging.Uses(*part.mapping()));
  }
  EXPECT_FALSE(staging.Uses(Mapping()));
}

}  // namespace
}  // namespace weft
