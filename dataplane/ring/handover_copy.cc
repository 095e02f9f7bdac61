#include "dataplane/ring/handover_copy.h"

#include <algorithm>
#include <atomic>

#include "dataplane/base/clock.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace weft {
namespace {

// The reader pays more for what was streamed, so streaming must win by this factor.
constexpr float kHandicap = 2;

#if defined(__x86_64__)
// Each takes whole lines of `to`.
void StreamWithSse2(std::byte* to, const std::byte* from, size_t size) {
#pragma GCC unroll 4
  for (size_t at = 0; at < size; at += sizeof(__m128i)) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + at),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at)));
  }
}

[[gnu::target("avx512f")]] void StreamWithAvx512(std::byte* to, const std::byte* from,
                                                 size_t size) {
  for (size_t at = 0; at < size; at += sizeof(__m512i)) {
    _mm512_stream_si512(reinterpret_cast<__m512i*>(to + at), _mm512_loadu_si512(from + at));
  }
}

// `size` is a line or more.
[[gnu::target("avx512f")]] void CopyWithAvx512(std::byte* to, const std::byte* from, size_t size) {
  _mm512_storeu_si512(to, _mm512_loadu_si512(from));
  const size_t last = size - kCacheLine;
  for (size_t at = kCacheLine - reinterpret_cast<uintptr_t>(to) % kCacheLine; at < last;
       at += kCacheLine) {
    _mm512_store_si512(to + at, _mm512_loadu_si512(from + at));
  }
  _mm512_storeu_si512(to + last, _mm512_loadu_si512(from + last));
}

// Earlier processors with AVX-512 slow their clock down when it is used.
bool HasFreeAvx512() {
  return __builtin_cpu_supports("avx512f") != 0 && __builtin_cpu_supports("avx512vbmi2") != 0;
}
#endif

}  // namespace

void CopyLines(std::byte* to, const std::byte* from, size_t size) {
#if defined(__x86_64__)
  // memcpy turns to `rep movsb` at 2 KiB, which is slow to start and ignores that lines are
  // claimed.
  constexpr size_t kLongest = 16 * kKiB;
  if (size >= kCacheLine && size <= kLongest && HasFreeAvx512())
    return CopyWithAvx512(to, from, size);
#endif
  CopyBytes(to, from, size);
}

void HandoverCopy::Stream(std::byte* to, const std::byte* from, size_t size) {
#if defined(__x86_64__)
  const size_t lead = std::min(size, -reinterpret_cast<uintptr_t>(to) % kCacheLine);
  const size_t end = size - (size - lead) % kCacheLine;
  CopyBytes(to, from, lead);
  CopyBytes(to + end, from + end, size - end);
  (HasFreeAvx512() ? StreamWithAvx512 : StreamWithSse2)(to + lead, from + lead, end - lead);
  _mm_sfence();
#else
  CopyBytes(to, from, size);
#endif
}

void HandoverCopy::CopyLong(std::byte* to, const std::byte* from, size_t size, bool claimed) {
  if (copies_until_trial_ == 0) return Try(to, from, size);
  --copies_until_trial_;
  if (streaming_) return Stream(to, from, size);
  // Where the reader still has the lines, memcpy takes them from it sooner.
  claimed ? CopyLines(to, from, size) : CopyBytes(to, from, size);
}

// A trial is two copies, the ordinary way and then the other.
void HandoverCopy::Try(std::byte* to, const std::byte* from, size_t size) {
  const Instant start = Now();
  ordinary_cost_ ? Stream(to, from, size) : CopyBytes(to, from, size);
  // The cost is in the stores' becoming visible, not in their being issued.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  const float cost = static_cast<float>((Now() - start).count()) / static_cast<float>(size);
  if (!ordinary_cost_) {
    ordinary_cost_ = cost;
    return;
  }
  const bool streaming_won = kHandicap * cost < *ordinary_cost_;
  ordinary_cost_.reset();
  if (streaming_won == streamed_better_) streaming_ = streaming_won;
  streamed_better_ = streaming_won;
  copies_until_trial_ = streaming_won == streaming_ ? kCopiesPerTrial : kCopiesPerTrialInDoubt;
}

}  // namespace weft
