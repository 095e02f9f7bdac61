#pragma once

#include <array>
#include <atomic>
#include <cstddef>

#include "dataplane/base/bytes.h"

namespace weft {

// Pointers from one thread to another. No more than kCapacity objects may exist, so it is never
// full.
template <typename T, size_t kCapacity>
class SpscQueue {
 public:
  // The consumer sees what was pushed only after Publish(), which says whether there was any.
  void Push(T& item) { items_[pushed_++ % kCapacity] = &item; }
  bool Publish() {
    if (published_.load(std::memory_order_relaxed) == pushed_) return false;
    published_.store(pushed_, std::memory_order_release);
    return true;
  }

  bool empty() const { return popped_ == published_.load(std::memory_order_acquire); }
  T* Pop() { return empty() ? nullptr : items_[popped_++ % kCapacity]; }

 private:
  alignas(kCacheLine) size_t pushed_ = 0;
  alignas(kCacheLine) std::atomic<size_t> published_{0};
  alignas(kCacheLine) size_t popped_ = 0;
  alignas(kCacheLine) std::array<T*, kCapacity> items_;
};

}  // namespace weft
