#pragma once

#include <cstdint>

namespace weft {

// 64 bits from the kernel's generator, never 0: good for keys and ids that must not be guessed.
uint64_t RandomId();

// The same for one thread that needs many, with one system call for 32.
class RandomIds {
 public:
  uint64_t Next();

 private:
  uint64_t ids_[32] = {};
  unsigned left_ = 0;
};

}  // namespace weft
