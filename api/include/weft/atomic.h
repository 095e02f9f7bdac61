// What an atomic does to each element of its target. The numbers are stable.
#pragma once

#include <cstddef>
#include <cstdint>

namespace weft {

enum class AtomicOp : uint8_t {
  kMin = 0,
  kMax = 1,
  kSum = 2,  // Integers wrap, as do their products.
  kProduct = 3,
  kLogicalOr = 4,
  kLogicalAnd = 5,
  kBitOr = 6,  // The operations on bits take integers only.
  kBitAnd = 7,
  kLogicalXor = 8,
  kBitXor = 9,
  kRead = 10,  // A read has a result and no operand.
  kWrite = 11,
  // These have a result. They store the operand if `compare RELATION target` holds.
  kSwapIfEqual = 12,
  kSwapIfNotEqual = 13,
  kSwapIfLessOrEqual = 14,
  kSwapIfLess = 15,
  kSwapIfGreaterOrEqual = 16,
  kSwapIfGreater = 17,
  kMaskedSwap = 18,  // Stores the operand's bits where `compare` has ones.
};

enum class DataType : uint8_t {
  kInt8 = 0,
  kUint8 = 1,
  kInt16 = 2,
  kUint16 = 3,
  kInt32 = 4,
  kUint32 = 5,
  kInt64 = 6,
  kUint64 = 7,
  kFloat = 8,
  kDouble = 9,
};

// One atomic covers at most this many bytes at its target.
inline constexpr size_t kMaxAtomicBytes = 2048;
inline constexpr size_t kMaxAtomicRanges = 4;

// Returns 0 for a value that is no DataType.
constexpr size_t SizeOf(DataType type) {
  constexpr size_t kSizes[] = {1, 1, 2, 2, 4, 4, 8, 8, 4, 8};
  return type <= DataType::kDouble ? kSizes[static_cast<size_t>(type)] : 0;
}

constexpr bool Compares(AtomicOp op) { return op >= AtomicOp::kSwapIfEqual; }

constexpr bool IsValid(AtomicOp op, DataType type) {
  const bool on_bits = op == AtomicOp::kBitOr || op == AtomicOp::kBitAnd ||
                       op == AtomicOp::kBitXor || op == AtomicOp::kMaskedSwap;
  return op <= AtomicOp::kMaskedSwap && type <= (on_bits ? DataType::kUint64 : DataType::kDouble);
}

}  // namespace weft
