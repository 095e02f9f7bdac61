#include "dataplane/endpoint/outlets.h"

#include <algorithm>
#include <utility>

#include "dataplane/base/text.h"
#include "dataplane/endpoint/engine.h"

namespace weft {

size_t Queue::Take(std::span<Completion> completions) {
  const size_t count = std::min(completions.size(), entries_.size());
  for (Completion& out : completions.first(count)) {
    Completion& next = entries_.front();
    outbound_ -= IsOutbound(next.operation) ? 1 : 0;
    // Leaves the slot's status ok, which those who fill it rely on.
    out = std::move(next);
    entries_.PopFront();
  }
  for (Engine* engine : engines()) engine->OnEntriesTaken();
  return count;
}

size_t Queue::Poll(std::span<Completion> completions) {
  Advance();
  return entries_.empty() ? 0 : Take(completions);
}

size_t Queue::Wait(std::span<Completion> completions, Timeout timeout) {
  const size_t count = Poll(completions);
  if (count != 0 || timeout <= Timeout::zero() || completions.empty()) return count;
  WaitUntil(timeout, [this] { return Queue::HasNews() || exhausted_; });
  if (entries_.empty()) interrupted_ = false;
  return Take(completions);
}

void Queue::Interrupt() {
  interrupted_ = true;
  if (hub() == nullptr) alarm().Ring();
}

void Queue::OnNewsTold() {
  if (entries_.empty()) interrupted_ = false;
}

void Tally::SetErrors(uint64_t errors, Status cause) {
  errors_ = errors;
  latest_failure_ = std::move(cause);
  // Whoever clears the count is not waiting to hear of it.
  if (errors == 0) errors_shown_ = 0;
}

Status Tally::Wait(uint64_t threshold, Timeout timeout) {
  // A change ends every wait that is under way, whichever of them shows it first.
  const uint64_t known = errors_shown_;
  const auto over = [&] { return value_ >= threshold || (errors_ != known && errors_ != 0); };
  Advance();
  if (!over() && timeout > Timeout::zero()) WaitUntil(timeout, over);
  if (value_ >= threshold) return {};
  if (over()) {
    ShowErrors();
    return latest_failure_;
  }
  return {ErrorCode::kTimedOut,
          Concat("the counter is at ", value_, " and did not reach ", threshold, " in time")};
}

void Tally::AddTrigger(Engine& engine, Op& op) {
  triggers_.emplace(op.threshold, std::pair(&engine, &op));
}

void Tally::RemoveTrigger(const Op& op) {
  const auto [first, last] = triggers_.equal_range(op.threshold);
  triggers_.erase(
      std::find_if(first, last, [&](const auto& entry) { return entry.second.second == &op; }));
}

void Tally::Fire() {
  // Its operations may be all that keeps it.
  const std::shared_ptr<Tally> self = shared_from_this();
  while (has_due_triggers()) {
    const auto [engine, op] = triggers_.begin()->second;
    triggers_.erase(triggers_.begin());
    engine->OnTriggered(*op);
  }
}

void Tally::OnNewsTold() {
  value_told_ = value_;
  errors_told_ = errors_;
}

void EventLog::Push(Event event) {
  if (full() && event.kind <= Event::Kind::kInjectFailed) {
    ++events_.back().missed;
  } else {
    events_.push_back(std::move(event));
  }
}

std::optional<Event> EventLog::Take() {
  if (events_.empty()) return std::nullopt;
  Event event = std::move(events_.front());
  events_.pop_front();
  return event;
}

}  // namespace weft
