#pragma once

#include <utility>

namespace weft {

// Runs a function when the scope ends, also if that is because the thread was cancelled.
template <typename Function>
class OnExit {
 public:
  explicit OnExit(Function function) : function_(std::move(function)) {}
  OnExit(const OnExit&) = delete;
  OnExit& operator=(const OnExit&) = delete;
  ~OnExit() noexcept(false) { function_(); }

 private:
  Function function_;
};

}  // namespace weft
