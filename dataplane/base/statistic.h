#pragma once

#include <atomic>
#include <cstdint>

namespace weft {

// A number with one writer, which any thread or process may read. Adding takes no locked
// instruction.
class Statistic {
 public:
  void Add(uint64_t amount = 1) { Set(Get() + amount); }
  void Set(uint64_t value) { value_.store(value, std::memory_order_relaxed); }
  uint64_t Get() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<uint64_t> value_{0};
};

}  // namespace weft
