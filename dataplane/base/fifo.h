#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

namespace weft {

// A circular queue that keeps the room it has grown to. (std::deque allocates as it turns over.)
// The caller bounds its length.
template <typename T>
class Fifo {
 public:
  bool empty() const { return head_ == tail_; }
  size_t size() const { return tail_ - head_; }

  // Returns the new last item, which still holds whatever its slot last held.
  T& Append() {
    if (size() == capacity_) [[unlikely]] {
      Grow();
    }
    return slots_[tail_++ & (capacity_ - 1)];
  }

  T& front() { return slots_[head_ & (capacity_ - 1)]; }
  const T& operator[](size_t index) const { return slots_[(head_ + index) & (capacity_ - 1)]; }
  void PopFront() { ++head_; }

 private:
  [[gnu::noinline]] void Grow() {
    std::vector<T> larger(std::max<size_t>(8, 2 * capacity_));
    const size_t count = size();
    for (size_t i = 0; i < count; ++i, PopFront()) larger[i] = std::move(front());
    slots_ = std::move(larger);
    capacity_ = slots_.size();
    head_ = 0;
    tail_ = count;
  }

  std::vector<T> slots_;
  size_t capacity_ = 0;
  size_t head_ = 0;
  size_t tail_ = 0;
};

}  // namespace weft
