#pragma once

#include <cstdint>

namespace weft {

// Returns 64 bits from the kernel's generator, and never 0. Keys and ids from it cannot be guessed.
uint64_t RandomId();

// Gives one thread many ids like RandomId's, with one system call for every 32.
class RandomIds {
 public:
  uint64_t Next();

 private:
  uint64_t ids_[32] = {};
  unsigned left_ = 0;
};

}  // namespace weft
