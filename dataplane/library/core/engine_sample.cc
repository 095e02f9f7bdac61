// The engine times the first operation of each kind after each tick.
#include "dataplane/library/core/engine.h"

namespace weft {
namespace {

using Counters = EndpointCounters;

// kLatencyKinds for an operation that is not sampled.
Counters::LatencyKind KindOf(Operation operation) {
  switch (operation) {
    case Operation::kSend:
      return Counters::kSend;
    case Operation::kRead:
      return Counters::kRead;
    case Operation::kWrite:
      return Counters::kWrite;
    case Operation::kAtomic:
    case Operation::kFetchAtomic:
      return Counters::kAtomic;
    default:
      return Counters::kLatencyKinds;
  }
}

}  // namespace

void Engine::SampleNext() {
  constexpr uint8_t kAll = (1 << Counters::kLatencyKinds) - 1;
  if (std::exchange(samples_wanted_, kAll) != kAll) UpdatePermits();
}

bool Engine::WantsSample(Operation operation) const {
  return (samples_wanted_ >> KindOf(operation) & 1) != 0;
}

void Engine::StartSample(Op& op) {
  if (!WantsSample(op.operation)) return;
  samples_wanted_ &= ~(1 << KindOf(op.operation));
  UpdatePermits();
  op.sampled_at = Now();
}

void Engine::EndSample(const Op& op) {
  const auto ns = static_cast<uint64_t>((Now() - op.sampled_at).count());
  size_t bucket = 0;
  while (bucket + 1 < Counters::kLatencyBuckets && ns > Counters::LatencyBoundNs(bucket)) ++bucket;
  const size_t slot = static_cast<size_t>(op.transport) % Counters::kTransportSlots;
  Counters::Latency& latency = counters_.latency[slot][KindOf(op.operation)];
  latency.buckets[bucket].Add();
  latency.sum_ns.Add(ns);
}

}  // namespace weft
