// For LD_PRELOAD: monotonic clocks that advance by a microsecond each time that a thread reads
// them. What a program does by the clock is then the same on a fast, a slow and a busy machine.

#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <ctime>

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] int clock_gettime(clockid_t clock,
                                                            timespec* time) noexcept {
  constexpr int64_t kStepNanoseconds = 1000;
  constexpr int64_t kSecond = 1'000'000'000;
  [[gnu::tls_model("initial-exec")]] static thread_local int64_t now = 0;

  const bool stepping = clock == CLOCK_MONOTONIC || clock == CLOCK_MONOTONIC_COARSE;
  if (!stepping || now == 0) {
    const int result = static_cast<int>(syscall(SYS_clock_gettime, clock, time));
    if (!stepping || result != 0) return result;
    now = time->tv_sec * kSecond + time->tv_nsec;
  }
  now += kStepNanoseconds;
  *time = {.tv_sec = now / kSecond, .tv_nsec = now % kSecond};
  return 0;
}
