#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace weft {

// Objects at fixed addresses, reused most recent first, so that a steady load allocates nothing.
// T has a member `uint64_t id`: its index in the low half and a generation in the high half, odd
// while it is in use. The caller bounds how many are, and sets the other members.
template <typename T>
class Pool {
 public:
  T& Acquire() {
    if (top_ == free_.data()) [[unlikely]] {
      Grow();
    }
    T& item = **--top_;
    item.id += kGeneration;
    return item;
  }

  void Release(T& item) {
    item.id += kGeneration;
    *top_++ = &item;
  }

  // Returns null for an id that is stale or made up.
  T* Find(uint64_t id) const {
    const auto index = static_cast<uint32_t>(id);
    const bool live = index < all_.size() && (id & kGeneration) != 0 && all_[index]->id == id;
    return live ? all_[index].get() : nullptr;
  }

  size_t in_use() const { return all_.size() - (top_ - free_.data()); }

  // `visit` may acquire and release.
  template <typename Visit>
  void ForEach(Visit visit) const {
    for (size_t i = 0; i < all_.size(); ++i) {  // NOLINT(modernize-loop-convert)
      if ((all_[i]->id & kGeneration) != 0) visit(*all_[i]);
    }
  }

 private:
  static constexpr uint64_t kGeneration = uint64_t{1} << 32;

  [[gnu::noinline]] void Grow() {
    all_.push_back(std::make_unique<T>());
    all_.back()->id = all_.size() - 1;
    free_.resize(all_.size());
    top_ = free_.data();
    *top_++ = all_.back().get();
  }

  std::vector<std::unique_ptr<T>> all_;
  std::vector<T*> free_;  // A stack with room for all, so that releasing checks nothing.
  T** top_ = nullptr;
};

}  // namespace weft
