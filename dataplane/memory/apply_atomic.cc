#include "dataplane/memory/apply_atomic.h"

#include <atomic>
#include <bit>
#include <cstring>
#include <type_traits>

namespace weft {
namespace {

// Whether the operand replaces the target, for the operations that keep one of the two.
template <typename Value>
bool Replaces(AtomicOp op, Value target, Value operand, Value compare) {
  switch (op) {
    case AtomicOp::kMin:
      return operand < target;
    case AtomicOp::kMax:
      return operand > target;
    case AtomicOp::kSwapIfEqual:
      return compare == target;
    case AtomicOp::kSwapIfNotEqual:
      return compare != target;
    case AtomicOp::kSwapIfLessOrEqual:
      return compare <= target;
    case AtomicOp::kSwapIfLess:
      return compare < target;
    case AtomicOp::kSwapIfGreaterOrEqual:
      return compare >= target;
    case AtomicOp::kSwapIfGreater:
      return compare > target;
    default:
      return false;
  }
}

// The target's next bits. A Word is the unsigned integer that holds a Value's.
template <typename Value, typename Word>
Word Combine(AtomicOp op, Word target_bits, Word operand_bits, Word compare_bits) {
  // Integers are added and multiplied unsigned and at full width, where overflow is defined.
  using Wide = std::conditional_t<std::is_integral_v<Value>, uint64_t, Value>;
  const auto bits = [](auto value) { return std::bit_cast<Word>(static_cast<Value>(value)); };
  const auto target = std::bit_cast<Value>(target_bits);
  const auto operand = std::bit_cast<Value>(operand_bits);
  switch (op) {
    case AtomicOp::kSum:
      return bits(static_cast<Wide>(target) + static_cast<Wide>(operand));
    case AtomicOp::kProduct:
      return bits(static_cast<Wide>(target) * static_cast<Wide>(operand));
    case AtomicOp::kLogicalOr:
      return bits(target != 0 || operand != 0);
    case AtomicOp::kLogicalAnd:
      return bits(target != 0 && operand != 0);
    case AtomicOp::kLogicalXor:
      return bits((target != 0) != (operand != 0));
    case AtomicOp::kBitOr:
      return target_bits | operand_bits;
    case AtomicOp::kBitAnd:
      return target_bits & operand_bits;
    case AtomicOp::kBitXor:
      return target_bits ^ operand_bits;
    case AtomicOp::kMaskedSwap:
      return (operand_bits & compare_bits) | (target_bits & ~compare_bits);
    default:
      return Replaces(op, target, operand, std::bit_cast<Value>(compare_bits)) ? operand_bits
                                                                               : target_bits;
  }
}

// Returns the earlier bits.
template <typename Value, typename Word>
Word ApplyToElement(AtomicOp op, Word& element, Word operand, Word compare) {
  static_assert(std::atomic_ref<Word>::is_always_lock_free, "other processes share the element");
  const std::atomic_ref<Word> target(element);
  if (std::is_integral_v<Value> && op == AtomicOp::kSum) return target.fetch_add(operand);
  if (op == AtomicOp::kWrite) return target.exchange(operand);
  if (std::is_integral_v<Value> && op == AtomicOp::kSwapIfEqual) {
    target.compare_exchange_strong(compare, operand);
    return compare;
  }
  // The loop compares bits, not values, so it ends on a NaN too.
  for (Word earlier = target.load();;) {
    const Word next = Combine<Value>(op, earlier, operand, compare);
    if (next == earlier || target.compare_exchange_weak(earlier, next)) return earlier;
  }
}

template <typename Value, typename Word>
void ApplyToArray(AtomicSpec spec, std::byte* target, size_t size, const std::byte* operands,
                  const std::byte* compares, std::byte* results) {
  for (size_t at = 0; at < size; at += sizeof(Word)) {
    Word operand = 0;
    Word compare = 0;
    if (spec.op != AtomicOp::kRead) std::memcpy(&operand, operands + at, sizeof operand);
    if (Compares(spec.op)) std::memcpy(&compare, compares + at, sizeof compare);
    const Word earlier =
        ApplyToElement<Value>(spec.op, *reinterpret_cast<Word*>(target + at), operand, compare);
    if (spec.fetches != 0) std::memcpy(results + at, &earlier, sizeof earlier);
  }
}

}  // namespace

void ApplyAtomic(AtomicSpec spec, std::byte* target, size_t size, const std::byte* operands,
                 const std::byte* compares, std::byte* results) {
  static constexpr decltype(&ApplyAtomic) kByType[] = {
      ApplyToArray<int8_t, uint8_t>,   ApplyToArray<uint8_t, uint8_t>,
      ApplyToArray<int16_t, uint16_t>, ApplyToArray<uint16_t, uint16_t>,
      ApplyToArray<int32_t, uint32_t>, ApplyToArray<uint32_t, uint32_t>,
      ApplyToArray<int64_t, uint64_t>, ApplyToArray<uint64_t, uint64_t>,
      ApplyToArray<float, uint32_t>,   ApplyToArray<double, uint64_t>};
  kByType[static_cast<size_t>(spec.type)](spec, target, size, operands, compares, results);
}

}  // namespace weft
