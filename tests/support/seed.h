#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <random>

namespace weft::testing {

// $WEFT_TEST_SEED, or a fresh seed. Printed, so that a failure can be repeated.
inline uint64_t Seed() {
  const char* given = std::getenv("WEFT_TEST_SEED");
  const unsigned long long seed =
      given != nullptr ? std::strtoull(given, nullptr, 10) : std::random_device()();
  std::printf("WEFT_TEST_SEED=%llu\n", seed);
  return seed;
}

}  // namespace weft::testing
