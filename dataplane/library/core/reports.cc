#include "dataplane/library/core/reports.h"

#include <utility>

#include "dataplane/base/text.h"
#include "dataplane/library/core/permits.h"

namespace weft {

void Reports::AddEntry(Queue& queue, const Op& op, PeerState* peer, bool released) {
  Completion& entry = NewEntry(queue, op.operation, op.context, peer);
  if (peer == nullptr) entry.peer = op.peer;
  entry.status = op.outcome.status;
  entry.size = op.payload.length;
  entry.message_size = op.outcome.message_size;
  entry.tag = op.tag;
  entry.tagged = op.tagged;
  entry.released = released;
  if (op.outbound()) return;
  entry.buffer = op.payload.data;
  entry.has_data = op.options.has_data;
  entry.data = op.options.has_data ? op.options.data : 0;
}

void Reports::ReportEnd(Op& op, PeerState* peer, bool released) {
  const Binding& binding = bindings_.Of(op.operation);
  OpOutcome& outcome = op.outcome;
  uint64_t& length = op.payload.length;
  // A send reports all of its bytes, even if its receive took fewer.
  if (op.operation != Operation::kReceive) length = outcome.message_size;
  if (op.failed()) {
    length = 0;
  } else if (length < outcome.message_size) {
    outcome.status = {ErrorCode::kTruncated,
                      Concat("a message of ", outcome.message_size, " bytes from ",
                             peer != nullptr ? peer->name : "a peer", " met a buffer of ", length)};
  }
  if (binding.queue != nullptr && (op.report || released || op.failed())) {
    AddEntry(*binding.queue, op, peer, released);
  }
  if (!op.failed()) {
    if (outcome.transport == Transport::kNone && op.options.leaves_now) [[unlikely]] {
      peer->channel->CountSendLater(length);
      if (binding.counter != nullptr) Advance(*binding.counter);
    } else {
      Count(binding.counter, outcome.transport, op.operation, length);
    }
    if (outcome.sampled_at != Instant()) CountLatency(op);
    return;
  }

  CountError(outcome.status);
  if (op.options.inject) Emit({.kind = Event::Kind::kInjectFailed, .status = outcome.status}, peer);
  if (binding.counter == nullptr) return;
  binding.counter->SetErrors(binding.counter->errors() + 1, outcome.status);
  FireSoon(*binding.counter);
}

void Reports::Emit(Event event, PeerState* peer) {
  if (bindings_.events() == nullptr || close_state_.closing()) return;
  event.endpoint = endpoint_id_;
  if (peer != nullptr) {
    peers_.Identify(*peer);
    event.peer = peer->shown;
    event.user_id = peer->user_id;
    event.address = peer->address.ToPublic();
  }
  bindings_.events()->Push(std::move(event));
  chores_.Add();
}

void Reports::CountError(const Status& status) {
  statistics_.errors[static_cast<size_t>(status.code()) % EndpointCounters::kErrorSlots].Add();
}

Status Reports::Refuse(Status status) {
  if (status.code() == ErrorCode::kTryAgain) {
    statistics_.refused_queue_full.Add();
  } else {
    CountError(status);
  }
  return status;
}

void Reports::CountLatency(const Op& op) {
  const auto ns = static_cast<uint64_t>((Now() - op.outcome.sampled_at).count());
  size_t bucket = 0;
  while (bucket + 1 < EndpointCounters::kLatencyBuckets &&
         ns > EndpointCounters::LatencyBoundNs(bucket)) {
    ++bucket;
  }
  const size_t slot = static_cast<size_t>(op.outcome.transport) % EndpointCounters::kTransportSlots;
  EndpointCounters::Latency& latency = statistics_.latency[slot][LatencyKindOf(op.operation)];
  latency.buckets[bucket].Add();
  latency.sum_ns.Add(ns);
}

void Reports::Advance(Counter& counter) {
  counter.Set(counter.value() + 1);
  FireSoon(counter);
}

void Reports::FireSoon(Counter& counter) {
  if (!counter.has_due_triggers()) return;
  if (!due_counters_.empty() && due_counters_.back().get() == &counter) return;
  due_counters_.push_back(counter.shared_from_this());
  chores_.Add();
}

void Reports::FireDueCounters() {
  while (!due_counters_.empty()) {
    const std::shared_ptr<Counter> counter = std::move(due_counters_.back());
    due_counters_.pop_back();
    counter->Fire();
  }
}

}  // namespace weft
