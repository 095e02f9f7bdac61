// Counts the program's calls while its fabric's profile is on. In a thread-safe domain all of this
// needs the lock, so that the counts have one writer.
#pragma once

#include <span>

#include "dataplane/formats/endpoint_profile.h"
#include "dataplane/library/client/meter.h"
#include "dataplane/library/endpoint/endpoint_core.h"

namespace weft::internal {

// Only loops are ever bound to a waitable.
inline ProgressLoop* AsLoop(Pollable* endpoint) { return static_cast<ProgressLoop*>(endpoint); }

// The loop whose profile counts a call. A waitable's endpoints are all of one fabric, so the first
// stands for them, if there is one.
inline const ProgressLoop* LoopOf(const EndpointCore& core) { return &core.loop(); }
inline const ProgressLoop* LoopOf(const Waitable& waitable) {
  return waitable.endpoints().empty() ? nullptr : AsLoop(waitable.endpoints().front());
}

inline EndpointProfile& ProfileOf(const ProgressLoop& loop) {
  return EndpointProfile::In(loop.uplink());
}

inline bool IsProfiled(const ProgressLoop* loop) {
  return loop != nullptr && ProfileOf(*loop).wanted.load(std::memory_order_relaxed) != 0;
}

// Counts a call that began at `start` and ends now.
void CountCall(const ProgressLoop* loop, CallKind kind, Reading start);

template <typename Call, typename Subject>
[[gnu::noinline]] auto MeasureCall(CallKind kind, Call call, Subject& subject) {
  const Reading start = ReadMeter();
  auto result = call(subject);
  CountCall(LoopOf(subject), kind, start);
  return result;
}

// Wraps `call`, whose argument is an EndpointCore or a waitable, so that it counts as `kKind`.
template <CallKind kKind, typename Call>
auto Profiled(Call call) {
  return [call](auto& subject) __attribute__((always_inline)) {
    if (IsProfiled(LoopOf(subject))) [[unlikely]] {
      return MeasureCall(kKind, call, subject);
    }
    return call(subject);
  };
}

size_t MeasurePollOrWait(Queue& queue, std::span<Completion> completions, Timeout timeout);

// Calls Queue::Wait, which counts as a poll if it has no time to wait.
inline size_t PollOrWait(Queue& queue, std::span<Completion> completions, Timeout timeout) {
  if (IsProfiled(LoopOf(queue))) [[unlikely]] {
    return MeasurePollOrWait(queue, completions, timeout);
  }
  return queue.Wait(completions, timeout);
}

}  // namespace weft::internal
