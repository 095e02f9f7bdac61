// Counts the program's calls while its fabric's profile is on. With a domain_lock, hold its lock
// for all of these, so that the counts have one writer.
#pragma once

#include <span>

#include "dataplane/formats/endpoint_profile.h"
#include "dataplane/library/client/meter.h"
#include "dataplane/library/core/engine.h"

namespace weft::internal {

inline EndpointProfile& ProfileOf(const Engine& engine) {
  return EndpointProfile::In(*engine.config().uplink);
}

inline bool IsProfiled(const Engine& engine) {
  return ProfileOf(engine).wanted.load(std::memory_order_relaxed) != 0;
}

// Its endpoints are all of one fabric, so the first stands for them.
inline bool IsProfiled(const Waitable& waitable) {
  return !waitable.engines().empty() && IsProfiled(*waitable.engines().front());
}

// Counts a call that began at `start` and ends now.
void CountCall(const Engine& engine, CallKind kind, Reading start);
void CountCall(const Waitable& waitable, CallKind kind, Reading start);

template <typename Call, typename Subject>
[[gnu::noinline]] auto MeasureCall(CallKind kind, Call call, Subject& subject) {
  const Reading start = ReadMeter();
  auto result = call(subject);
  CountCall(subject, kind, start);
  return result;
}

// `call`, whose argument is an engine or a waitable, made to count as `kKind`.
template <CallKind kKind, typename Call>
auto Profiled(Call call) {
  return [call](auto& subject) __attribute__((always_inline)) {
    if (IsProfiled(subject)) [[unlikely]] {
      return MeasureCall(kKind, call, subject);
    }
    return call(subject);
  };
}

size_t MeasurePollOrWait(Queue& queue, std::span<Completion> completions, Timeout timeout);

// Queue::Wait, which counts as a poll if it has no time to wait.
inline size_t PollOrWait(Queue& queue, std::span<Completion> completions, Timeout timeout) {
  if (IsProfiled(queue)) [[unlikely]] {
    return MeasurePollOrWait(queue, completions, timeout);
  }
  return queue.Wait(completions, timeout);
}

}  // namespace weft::internal
