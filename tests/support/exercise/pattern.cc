#include "tests/support/exercise/pattern.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <stdexcept>

#include "absl/strings/str_format.h"

namespace weft::exercise {
namespace {

constexpr uint64_t kOddMultiplier = 0x9e3779b97f4a7c15;
constexpr size_t kWordSize = sizeof(uint64_t);

uint64_t Scramble(uint64_t value) {
  for (int round = 0; round < 3; ++round) value = (value ^ (value >> 29)) * kOddMultiplier + 1;
  return value ^ (value >> 32);
}

}  // namespace

uint64_t Draw(uint64_t seed, uint64_t index) { return Scramble(Scramble(seed) + index); }

size_t DrawSize(uint64_t seed, uint64_t index, size_t min, size_t max) {
  const size_t span = max - min;
  const uint64_t choice = Draw(~seed, index);
  const size_t narrowed = span >> (choice % (std::bit_width(span) + 1));
  return min + Scramble(choice) % (narrowed + 1);
}

void FillPattern(std::span<std::byte> bytes, uint64_t seed, uint64_t offset) {
  // No two words of a pattern are equal, so a misplaced piece shows.
  uint64_t word = Scramble(seed) + offset / kWordSize * kOddMultiplier;
  size_t done = 0;
  if (const size_t skip = offset % kWordSize; skip != 0) {
    done = std::min(kWordSize - skip, bytes.size());
    std::copy_n(reinterpret_cast<const std::byte*>(&word) + skip, done, bytes.data());
    word += kOddMultiplier;
  }
  for (; done + kWordSize <= bytes.size(); done += kWordSize, word += kOddMultiplier) {
    std::memcpy(bytes.data() + done, &word, kWordSize);
  }
  const uint64_t last = word;
  std::copy_n(reinterpret_cast<const std::byte*>(&last), bytes.size() - done, bytes.data() + done);
}

void CheckPattern(std::span<const std::byte> bytes, uint64_t seed, uint64_t offset) {
  std::array<std::byte, 4096> expected;
  for (size_t done = 0; done < bytes.size(); done += expected.size()) {
    const auto piece = bytes.subspan(done, std::min(expected.size(), bytes.size() - done));
    FillPattern(std::span(expected).first(piece.size()), seed, offset + done);
    if (std::memcmp(piece.data(), expected.data(), piece.size()) == 0) continue;
    const auto wrong = std::mismatch(piece.begin(), piece.end(), expected.begin()).first;
    throw std::runtime_error(absl::StrFormat("byte %d of %d, at offset %d, is wrong",
                                             wrong - bytes.begin(), bytes.size(), offset));
  }
}

}  // namespace weft::exercise
