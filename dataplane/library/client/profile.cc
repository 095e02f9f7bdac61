#include "dataplane/library/client/profile.h"

namespace weft::internal {

void CountCall(const ProgressLoop* loop, CallKind kind, Reading start) {
  // Another thread may have closed all endpoints of a waitable during a wait.
  if (loop == nullptr) return;
  const Reading end = ReadMeter();
  EndpointProfile::Cost& cost =
      ProfileOf(*loop).costs[static_cast<size_t>(end.meter)][static_cast<size_t>(kind)];
  cost.calls.Add();
  // They differ for the one call during which a counter stopped working.
  if (end.meter == start.meter) cost.ticks.Add(end.ticks - start.ticks);
}

size_t MeasurePollOrWait(Queue& queue, std::span<Completion> completions, Timeout timeout) {
  const bool waits = timeout > Timeout::zero();
  // A poll takes the path that it would take with the profile off.
  ProgressLoop* alone = waits ? nullptr : AsLoop(queue.sole_endpoint());
  const Reading start = ReadMeter();
  const size_t count =
      alone != nullptr ? alone->PollAlone(queue, completions) : queue.Wait(completions, timeout);
  const CallKind poll = count != 0 ? CallKind::kPoll : CallKind::kEmptyPoll;
  CountCall(LoopOf(queue), waits ? CallKind::kWait : poll, start);
  return count;
}

}  // namespace weft::internal
