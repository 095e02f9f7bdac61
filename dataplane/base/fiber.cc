#include "dataplane/base/fiber.h"

#include <sys/mman.h>

#include <utility>

#include "dataplane/base/bytes.h"

#ifdef __has_feature
#define WEFT_HAS_FEATURE(feature) __has_feature(feature)
#else
#define WEFT_HAS_FEATURE(feature) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || WEFT_HAS_FEATURE(address_sanitizer)
#include <sanitizer/asan_interface.h>
#define WEFT_IF_ASAN(statement) statement
#else
#define WEFT_IF_ASAN(statement)
#endif

#if defined(__SANITIZE_THREAD__) || WEFT_HAS_FEATURE(thread_sanitizer)
#include <sanitizer/tsan_interface.h>
#define WEFT_IF_TSAN(statement) statement
#else
#define WEFT_IF_TSAN(statement)
#endif

namespace weft {
namespace {

// Only the pages that are touched take memory.
constexpr size_t kStackBytes = 384 * kKiB;
// This lies below the stack, so that an overflow faults. It is whole pages of any page size.
constexpr size_t kGuardBytes = 128 * kKiB;

// Main finds its fiber here, as makecontext cannot pass it a pointer.
thread_local Fiber* entering = nullptr;

}  // namespace

std::unique_ptr<Fiber> Fiber::Create() {
  void* const memory = mmap(nullptr, kGuardBytes + kStackBytes, PROT_NONE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  std::unique_ptr<Fiber> fiber(new Fiber(static_cast<std::byte*>(memory)));
  WEFT_IF_TSAN(fiber->own_tsan_ = __tsan_create_fiber(0));
  std::byte* const stack = fiber->memory_ + kGuardBytes;
  if (mprotect(stack, kStackBytes, PROT_READ | PROT_WRITE) != 0) return nullptr;
  getcontext(&fiber->own_);
  fiber->own_.uc_stack = {.ss_sp = stack, .ss_size = kStackBytes};
  makecontext(&fiber->own_, Main, 0);
  return fiber;
}

Fiber::~Fiber() {
  WEFT_IF_TSAN(__tsan_destroy_fiber(own_tsan_));
  WEFT_IF_ASAN(__asan_unpoison_memory_region(memory_ + kGuardBytes, kStackBytes));
  munmap(memory_, kGuardBytes + kStackBytes);
}

bool Fiber::Resume() {
  entering = this;
  [[maybe_unused]] void* frames = nullptr;
  WEFT_IF_ASAN(__sanitizer_start_switch_fiber(&frames, memory_ + kGuardBytes, kStackBytes));
  WEFT_IF_TSAN(resumer_tsan_ = __tsan_get_current_fiber());
  WEFT_IF_TSAN(__tsan_switch_to_fiber(own_tsan_, 0));
  swapcontext(&resumer_, &own_);
  WEFT_IF_ASAN(__sanitizer_finish_switch_fiber(frames, nullptr, nullptr));
  return std::exchange(returned_, false);
}

void Fiber::Pause() {
  [[maybe_unused]] void* frames = nullptr;
  WEFT_IF_ASAN(__sanitizer_start_switch_fiber(&frames, resumer_stack_, resumer_stack_bytes_));
  WEFT_IF_TSAN(__tsan_switch_to_fiber(resumer_tsan_, 0));
  swapcontext(&own_, &resumer_);
  WEFT_IF_ASAN(__sanitizer_finish_switch_fiber(frames, &resumer_stack_, &resumer_stack_bytes_));
}

void Fiber::Main() {
  Fiber& self = *entering;
  WEFT_IF_ASAN(
      __sanitizer_finish_switch_fiber(nullptr, &self.resumer_stack_, &self.resumer_stack_bytes_));
  for (;;) {
    std::exchange(self.function_, nullptr)();
    self.returned_ = true;
    self.Pause();
  }
}

}  // namespace weft
