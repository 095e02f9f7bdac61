// Sizes and contents that two programs can both work out from a seed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace weft::exercise {

// The `index`th number of the sequence that `seed` names.
uint64_t Draw(uint64_t seed, uint64_t index);

// A size in [min, max]. Every order of magnitude is as likely, so every protocol gets its share.
size_t DrawSize(uint64_t seed, uint64_t index, size_t min, size_t max);

// Writes the part of `seed`'s endless pattern that starts at `offset`.
void FillPattern(std::span<std::byte> bytes, uint64_t seed, uint64_t offset = 0);

// Throws, naming the first wrong byte, unless FillPattern would have written `bytes`.
void CheckPattern(std::span<const std::byte> bytes, uint64_t seed, uint64_t offset = 0);

}  // namespace weft::exercise
