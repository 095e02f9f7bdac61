// Payloads that the receiver can check. They differ with the seed, and do not repeat themselves.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <random>

#include "dataplane/base/bytes.h"

namespace weft::bench {

inline void FillWithPattern(MutableBytes bytes, uint64_t seed) {
  std::mt19937_64 words(seed);
  for (size_t at = 0; at < bytes.size(); at += sizeof(uint64_t)) {
    const uint64_t word = words();
    std::memcpy(&bytes[at], &word, std::min(sizeof word, bytes.size() - at));
  }
}

inline bool HoldsPattern(ConstBytes bytes, uint64_t seed) {
  std::mt19937_64 words(seed);
  for (size_t at = 0; at < bytes.size(); at += sizeof(uint64_t)) {
    const uint64_t word = words();
    if (std::memcmp(&bytes[at], &word, std::min(sizeof word, bytes.size() - at)) != 0) return false;
  }
  return true;
}

}  // namespace weft::bench
