#include "api/libfabric/idle.h"

#include <sched.h>

#include <chrono>
#include <cstdint>

namespace weft::fi {
namespace {

// Empty polls between yields, with the core to ourselves and with others waiting for it.
constexpr uint32_t kPollsAlone = 512;
constexpr uint32_t kPollsInCompany = 4;
// A yield that takes longer than this ran another thread.
constexpr std::chrono::nanoseconds kUnansweredYield(1500);

struct Idleness {
  uint32_t empty_polls = 0;
  uint32_t patience = kPollsAlone;
};
constinit thread_local Idleness idleness;

}  // namespace

void NoteWork() { idleness.empty_polls = 0; }

void NoteIdle() {
  Idleness& state = idleness;
  if (++state.empty_polls < state.patience) return;
  state.empty_polls = 0;
  const auto before = std::chrono::steady_clock::now();
  sched_yield();
  if (std::chrono::steady_clock::now() - before >= kUnansweredYield) {
    state.patience = kPollsInCompany;
  } else if (state.patience < kPollsAlone) {
    // Slowly: the scheduler ignores some yields even when others are waiting.
    state.patience += kPollsInCompany;
  }
}

}  // namespace weft::fi
