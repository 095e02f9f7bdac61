#include "dataplane/memory/range_list.h"

#include <gtest/gtest.h>

#include <numeric>
#include <random>
#include <vector>

#include "tests/support/seed.h"

namespace weft {
namespace {

// The offset of each of `size` bytes from `position` on.
std::vector<uint64_t> OffsetsOf(const RangeList& list, uint64_t position, uint64_t size) {
  std::vector<uint64_t> offsets;
  for (RangeList::Cursor cursor = list.At(position); offsets.size() < size;) {
    const RangeList::Piece piece = cursor.Take(size - offsets.size());
    for (uint64_t i = 0; i < piece.size; ++i) offsets.push_back(piece.offset + i);
  }
  return offsets;
}

TEST(RangeListTest, NeighboursMergeAndEvenStepsBecomeAStride) {
  RangeList list;
  for (uint64_t i = 0; i < 100; ++i) ASSERT_TRUE(list.Add(10 * i, 10));
  EXPECT_EQ(list.ranges(), 1U);
  for (uint64_t i = 0; i < 100; ++i) ASSERT_TRUE(list.Add(9000 - 30 * i, 8));
  EXPECT_EQ(list.entries().size(), 2U);
  EXPECT_EQ(list.ranges(), 101U);
  EXPECT_EQ(list.size(), 1800U);
  EXPECT_EQ(list.end(), 9008U);
}

TEST(RangeListTest, AStrideIsNeverExpanded) {
  RangeList list;
  ASSERT_TRUE(list.Add(Stride{7, 3, 5, uint64_t{1} << 40}));
  RangeList part;
  part.AddPart(list, 1, list.size() - 2);
  EXPECT_EQ(part.entries().size(), 3U);
  EXPECT_EQ(part.lowest(), 8U);
  EXPECT_EQ(part.end(), list.end() - 1);
}

TEST(RangeListTest, WhatWouldOverflowIsRefusedAndAddsNothing) {
  constexpr uint64_t kHalf = uint64_t{1} << 62;
  RangeList list;
  ASSERT_TRUE(list.Add(16, 4));
  for (const Stride& stride :
       {Stride{UINT64_MAX, 2, 0, 1}, Stride{RangeList::kLimit, 1, 0, 1}, Stride{0, 1, kHalf, 5},
        Stride{0, kHalf, 0, 4}, Stride{0, kHalf, 0, 2}, Stride{8, 1, uint64_t{0} - 3, 4},
        Stride{UINT64_MAX, 1, 2, 2}, Stride{0, 0, 2, UINT64_MAX}}) {
    EXPECT_FALSE(list.Add(stride)) << stride.start << " " << stride.size << " " << stride.step;
  }
  EXPECT_EQ(list.size(), 4U);
  EXPECT_EQ(list.end(), 20U);
}

TEST(RangeListTest, AnEmptyRangeCountsForTheEndAlone) {
  RangeList list;
  ASSERT_TRUE(list.Add(16, 4) && list.Add(500, 0) && list.Add(0, 0));
  EXPECT_EQ(list.ranges(), 1U);
  EXPECT_EQ(list.lowest(), 16U);
  EXPECT_EQ(list.end(), 500U);
}

TEST(RangeListTest, CursorsAndPartsAgreeWithTheRangesAsGiven) {
  std::mt19937_64 random(testing::Seed());
  for (int round = 0; round < 300; ++round) {
    RangeList list;
    std::vector<uint64_t> expected;
    for (int i = 0; i < 20; ++i) {
      const Stride stride{20 + random() % 8, 1 + random() % 3, random() % 9 - 4,
                          random() % 2 == 0 ? 1 : 1 + random() % 4};
      ASSERT_TRUE(list.Add(stride));
      for (uint64_t byte = 0; byte < stride.size * stride.count; ++byte) {
        expected.push_back(stride.start + byte / stride.size * stride.step + byte % stride.size);
      }
    }
    ASSERT_EQ(OffsetsOf(list, 0, list.size()), expected);
    ASSERT_EQ(list.lowest(), std::ranges::min(expected));
    ASSERT_EQ(list.end(), std::ranges::max(expected) + 1);

    const uint64_t position = random() % list.size();
    const uint64_t size = random() % (list.size() - position + 1);
    const std::vector<uint64_t> stretch(&expected[position], &expected[position] + size);
    ASSERT_EQ(OffsetsOf(list, position, size), stretch);
    RangeList part;
    part.AddPart(list, position, size);
    ASSERT_EQ(OffsetsOf(part, 0, part.size()), stretch);
  }
}

}  // namespace
}  // namespace weft
