#include "dataplane/memory/apply_atomic.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <limits>
#include <thread>
#include <vector>

namespace weft {
namespace {

using enum AtomicOp;
using enum DataType;

template <typename T>
std::byte* BytesOf(T& value) {
  return reinterpret_cast<std::byte*>(&value);
}

// Returns the new value, and checks the result and the neighbours.
template <typename T>
T Applied(AtomicOp op, DataType type, T target, T operand, T compare = 0) {
  std::array<T, 3> memory = {9, target, 9};
  T earlier = 0;
  ApplyAtomic({op, type, 1}, BytesOf(memory[1]), sizeof(T), BytesOf(operand), BytesOf(compare),
              BytesOf(earlier));
  EXPECT_TRUE(std::equal(BytesOf(earlier), BytesOf(earlier) + sizeof(T), BytesOf(target)));
  EXPECT_TRUE(memory[0] == 9 && memory[2] == 9);
  return memory[1];
}

struct Case {
  AtomicOp op;
  int target, operand, compare, expected;
};
constexpr Case kCases[] = {{kMin, 6, 3, 0, 3},
                           {kMin, 3, 6, 0, 3},
                           {kMax, 6, 3, 0, 6},
                           {kMax, 3, 6, 0, 6},
                           {kSum, 6, 3, 0, 9},
                           {kProduct, 6, 3, 0, 18},
                           {kLogicalOr, 0, 3, 0, 1},
                           {kLogicalOr, 6, 0, 0, 1},
                           {kLogicalOr, 0, 0, 0, 0},
                           {kLogicalAnd, 4, 3, 0, 1},
                           {kLogicalAnd, 4, 0, 0, 0},
                           {kLogicalAnd, 0, 3, 0, 0},
                           {kLogicalXor, 4, 3, 0, 0},
                           {kLogicalXor, 4, 0, 0, 1},
                           {kLogicalXor, 0, 3, 0, 1},
                           {kBitOr, 6, 3, 0, 7},
                           {kBitAnd, 6, 3, 0, 2},
                           {kBitXor, 6, 3, 0, 5},
                           {kRead, 6, 3, 0, 6},
                           {kWrite, 6, 3, 0, 3},
                           {kMaskedSwap, 0b1100, 0b1010, 0b0110, 0b1010},
                           {kMaskedSwap, 0b0101, 0b1010, 0b0011, 0b0110}};

// Whether it swaps when the compare value is below, at and above the target.
constexpr std::pair<AtomicOp, std::array<bool, 3>> kSwaps[] = {
    {kSwapIfEqual, {false, true, false}},         {kSwapIfNotEqual, {true, false, true}},
    {kSwapIfLessOrEqual, {true, true, false}},    {kSwapIfLess, {true, false, false}},
    {kSwapIfGreaterOrEqual, {false, true, true}}, {kSwapIfGreater, {false, false, true}}};

template <typename T>
void CheckType(DataType type) {
  SCOPED_TRACE(static_cast<int>(type));
  for (const Case& each : kCases) {
    if (!IsValid(each.op, type)) continue;
    EXPECT_TRUE(Applied<T>(each.op, type, each.target, each.operand, each.compare) ==
                static_cast<T>(each.expected))
        << "case " << &each - kCases;
  }
  for (const auto& [op, swaps] : kSwaps) {
    for (int i = 0; i < 3; ++i) {
      EXPECT_TRUE(Applied<T>(op, type, 6, 3, 5 + i) == static_cast<T>(swaps[i] ? 3 : 6))
          << "op " << static_cast<int>(op) << " compare " << 5 + i;
    }
  }
  constexpr T kLowest = std::numeric_limits<T>::lowest();
  constexpr T kHighest = std::numeric_limits<T>::max();
  EXPECT_TRUE(Applied<T>(kMin, type, kHighest, kLowest) == kLowest);
  EXPECT_TRUE(Applied<T>(kMax, type, 1, kHighest) == kHighest);
  if (std::is_integral_v<T>) {
    EXPECT_TRUE(Applied<T>(kSum, type, kHighest, 1) == kLowest);
    EXPECT_TRUE(Applied<T>(kProduct, type, kHighest, kHighest) == 1);
  }
}

TEST(ApplyAtomicTest, EveryOperationOnEveryType) {
  CheckType<int8_t>(kInt8);
  CheckType<uint8_t>(kUint8);
  CheckType<int16_t>(kInt16);
  CheckType<uint16_t>(kUint16);
  CheckType<int32_t>(kInt32);
  CheckType<uint32_t>(kUint32);
  CheckType<int64_t>(kInt64);
  CheckType<uint64_t>(kUint64);
  CheckType<float>(kFloat);
  CheckType<double>(kDouble);
}

TEST(ApplyAtomicTest, FloatsCompareAsValues) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  EXPECT_TRUE(std::isnan(Applied(kSum, kDouble, kNan, 1.0)));
  EXPECT_TRUE(std::isnan(Applied(kMin, kDouble, kNan, 1.0)));
  EXPECT_TRUE(std::isnan(Applied(kSwapIfEqual, kDouble, kNan, 1.0, kNan)));
  EXPECT_EQ(Applied(kSwapIfNotEqual, kDouble, kNan, 1.0, kNan), 1.0);
  EXPECT_EQ(Applied(kMax, kDouble, 1.0, kNan), 1.0);
  EXPECT_EQ(Applied(kSwapIfEqual, kDouble, -0.0, 1.0, 0.0), 1.0);
  EXPECT_EQ(Applied(kLogicalOr, kDouble, -0.0, 0.0), 0.0);
}

TEST(ApplyAtomicTest, ArraysNeedNoAlignmentAndUnusedOnesMayBeNull) {
  std::array<uint32_t, 2> target = {1, 2};
  alignas(4) std::array<uint8_t, 9> other = {0xff, 10, 0, 0, 0, 20, 0, 0, 0};
  ApplyAtomic({kSum, kUint32}, BytesOf(target), 8, BytesOf(other[1]), nullptr, nullptr);
  ApplyAtomic({kRead, kUint32, 1}, BytesOf(target), 8, nullptr, nullptr, BytesOf(other[1]));
  EXPECT_EQ(other, (std::array<uint8_t, 9>{0xff, 11, 0, 0, 0, 22, 0, 0, 0}));
}

TEST(ApplyAtomicTest, ThreadsLoseNoUpdate) {
  constexpr int kRounds = 500'000;
  uint64_t count = 0;
  double sum = 0;
  const auto add = [&] {
    uint64_t one = 1;
    double half = 0.5;
    for (int i = 0; i < kRounds; ++i) {
      ApplyAtomic({kSum, kUint64}, BytesOf(count), 8, BytesOf(one), nullptr, nullptr);
      ApplyAtomic({kSum, kDouble}, BytesOf(sum), 8, BytesOf(half), nullptr, nullptr);
    }
  };
  std::thread other(add);
  add();
  other.join();
  EXPECT_EQ(count, 2 * kRounds);
  EXPECT_EQ(sum, kRounds);
}

}  // namespace
}  // namespace weft
