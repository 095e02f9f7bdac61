#include "dataplane/library/wait/outlets.h"

#include <algorithm>
#include <utility>

#include "dataplane/base/text.h"
#include "dataplane/library/core/engine.h"

namespace weft {

void Queue::Grow() {
  std::vector<Completion> larger(std::max<size_t>(8, 2 * room_));
  for (size_t i = 0; i < size_; ++i, head_ = After(head_)) larger[i] = std::move(*head_);
  slots_ = std::move(larger);
  room_ = slots_.size();
  head_ = slots_.data();
  tail_ = head_ + size_;
  end_ = head_ + room_;
}

size_t Queue::HandOver(std::span<Completion> completions) {
  const bool was_full = full();
  const size_t count = Take(completions);
  for (Engine* engine : engines()) {
    engine->PublishLevels();
    // It may have been holding its peers back.
    if (was_full) engine->Disarm();
  }
  return count;
}

size_t Queue::Poll(std::span<Completion> completions) {
  for (Engine* engine : engines()) engine->Poll();
  return size_ == 0 ? 0 : HandOver(completions);
}

size_t Queue::Wait(std::span<Completion> completions, Timeout timeout) {
  const size_t count = Poll(completions);
  if (count != 0 || timeout <= Timeout::zero() || completions.empty()) return count;
  WaitUnlessJammed(timeout, [this] { return Queue::HasNews() || exhausted_; });
  if (size_ == 0) interrupted_ = false;
  return HandOver(completions);
}

void Queue::Interrupt() {
  interrupted_ = true;
  if (domain_lock() == nullptr) alarm().Ring();
}

void Queue::OnNewsTold() {
  if (size_ == 0) interrupted_ = false;
}

void Counter::SetErrors(uint64_t errors, Status cause) {
  errors_ = errors;
  latest_failure_ = std::move(cause);
  // Whoever clears the count is not waiting to hear of it.
  if (errors == 0) errors_shown_ = 0;
}

Status Counter::Wait(uint64_t threshold, Timeout timeout) {
  // A change ends every wait that is under way, whichever of them shows it first.
  const uint64_t known = errors_shown_;
  const auto over = [&] { return value_ >= threshold || (errors_ != known && errors_ != 0); };
  Advance();
  if (!over() && timeout > Timeout::zero()) WaitUnlessJammed(timeout, over);
  if (value_ >= threshold) return {};
  if (over()) {
    ShowErrors();
    return latest_failure_;
  }
  if (Status jam = ExplainJam(timeout); !jam.ok()) return jam;
  return {ErrorCode::kTimedOut,
          Concat("the counter is at ", value_, " and did not reach ", threshold, " in time")};
}

void Counter::AddTrigger(Engine& engine, Op& op) {
  triggers_.emplace(op.threshold, std::pair(&engine, &op));
}

void Counter::RemoveTrigger(const Op& op) {
  const auto [first, last] = triggers_.equal_range(op.threshold);
  triggers_.erase(
      std::find_if(first, last, [&](const auto& entry) { return entry.second.second == &op; }));
}

void Counter::Fire() {
  // Its operations may be all that keeps it.
  const std::shared_ptr<Counter> self = shared_from_this();
  while (has_due_triggers()) {
    const auto [engine, op] = triggers_.begin()->second;
    triggers_.erase(triggers_.begin());
    engine->OnTriggered(*op);
  }
}

void Counter::OnNewsTold() {
  value_told_ = value_;
  errors_told_ = errors_;
}

void EventQueueCore::Push(Event event) {
  if (full() && event.kind <= Event::Kind::kInjectFailed) {
    ++events_.back().missed;
  } else {
    events_.push_back(std::move(event));
  }
}

std::optional<Event> EventQueueCore::Take() {
  if (events_.empty()) return std::nullopt;
  Event event = std::move(events_.front());
  events_.pop_front();
  return event;
}

}  // namespace weft
