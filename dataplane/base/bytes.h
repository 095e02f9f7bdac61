// Plain structs as bytes. Every format is little-endian, as is every machine that Weft runs on.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>

namespace weft {

static_assert(std::endian::native == std::endian::little);

using ConstBytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;

inline constexpr size_t kCacheLine = 64;
inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;
inline constexpr size_t kGiB = 1024 * kMiB;

constexpr uint64_t RoundUp(uint64_t value, uint64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

// Whether `length` bytes at `offset` lie within `size`, whatever would overflow.
constexpr bool RangeFits(uint64_t offset, uint64_t length, uint64_t size) {
  return offset <= size && length <= size - offset;
}

// A struct that has no padding, so that sending one leaks no stray memory.
template <typename T>
concept WireStruct = std::has_unique_object_representations_v<T>;

template <WireStruct T>
ConstBytes AsBytes(const T& value) {
  return {reinterpret_cast<const std::byte*>(&value), sizeof(T)};
}

// Copies a T off the front of `bytes`. False if they are too few.
template <WireStruct T>
[[nodiscard]] bool Take(ConstBytes& bytes, T& out) {
  if (bytes.size() < sizeof(T)) return false;
  std::memcpy(&out, bytes.data(), sizeof(T));
  // Stops the compiler from reading shared memory again in place of the copy that we check.
  asm volatile("" ::: "memory");
  bytes = bytes.subspan(sizeof(T));
  return true;
}

// Copies up to 64 bytes without a call, by two moves that may overlap.
[[gnu::always_inline]] inline void CopyFewBytes(std::byte* to, const std::byte* from, size_t size) {
  const auto both_ends = [=](size_t each) {
    std::memcpy(to, from, each);
    std::memcpy(to + size - each, from + size - each, each);
  };
  if (size - 8 <= 8) [[likely]] {
    both_ends(8);
  } else if (size > 32) {
    both_ends(32);
  } else if (size > 16) {
    both_ends(16);
  } else if (size >= 4) {
    both_ends(4);
  } else if (size != 0) {
    both_ends(1);
    to[size / 2] = from[size / 2];
  }
}

// Unlike memcpy, it takes null pointers with a size of 0, and makes no call for up to 16 bytes.
inline void CopyBytes(std::byte* to, const std::byte* from, size_t size) {
  if (size > 16) {
    std::memcpy(to, from, size);
  } else if (size >= 8) {
    std::memcpy(to, from, 8);
    std::memcpy(to + size - 8, from + size - 8, 8);
  } else {
    for (size_t i = 0; i < size; ++i) to[i] = from[i];
  }
}

}  // namespace weft
