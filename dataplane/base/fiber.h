// A stack of its own for a function, so that the function can pause and go on later, on any thread.
#pragma once

#include <ucontext.h>

#include <cstddef>
#include <functional>
#include <memory>

namespace weft {

class Fiber {
 public:
  // Null if there is no memory for a stack. It takes on the calling thread's signal mask.
  static std::unique_ptr<Fiber> Create();
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber();

  // Sets the function that Resume starts. Any earlier function must have returned.
  void Assign(std::function<void()> function) { function_ = std::move(function); }
  // Runs the function until it pauses or returns. True if it has returned, which also destroys it.
  bool Resume();
  // Only the function itself may call this. It returns at the next Resume.
  void Pause();

 private:
  explicit Fiber(std::byte* memory) : memory_(memory) {}
  static void Main();

  std::byte* const memory_;
  std::function<void()> function_;
  bool returned_ = false;
  ucontext_t own_{};
  ucontext_t resumer_{};
  // What the sanitizers need to follow a switch.
  [[maybe_unused]] const void* resumer_stack_ = nullptr;
  [[maybe_unused]] size_t resumer_stack_bytes_ = 0;
  [[maybe_unused]] void* own_tsan_ = nullptr;
  [[maybe_unused]] void* resumer_tsan_ = nullptr;
};

}  // namespace weft
