#include "dataplane/library/client/profile.h"

namespace weft::internal {

void CountCall(const Engine& engine, CallKind kind, Reading start) {
  const Reading end = ReadMeter();
  EndpointProfile::Cost& cost =
      ProfileOf(engine).costs[static_cast<size_t>(end.meter)][static_cast<size_t>(kind)];
  cost.calls.Add();
  // They differ for the one call during which a counter stopped working.
  if (end.meter == start.meter) cost.ticks.Add(end.ticks - start.ticks);
}

void CountCall(const Waitable& waitable, CallKind kind, Reading start) {
  // Another thread may have closed them all during a wait.
  if (!waitable.engines().empty()) CountCall(*waitable.engines().front(), kind, start);
}

size_t MeasurePollOrWait(Queue& queue, std::span<Completion> completions, Timeout timeout) {
  const bool waits = timeout > Timeout::zero();
  // A poll takes the path that it would take with the profile off.
  Engine* alone = waits ? nullptr : queue.sole_engine();
  const Reading start = ReadMeter();
  const size_t count =
      alone != nullptr ? alone->PollAlone(queue, completions) : queue.Wait(completions, timeout);
  const CallKind poll = count != 0 ? CallKind::kPoll : CallKind::kEmptyPoll;
  CountCall(queue, waits ? CallKind::kWait : poll, start);
  return count;
}

}  // namespace weft::internal
