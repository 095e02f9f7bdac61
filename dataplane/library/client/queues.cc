// The public faces of completion queues, counters and event queues.
#include "dataplane/base/text.h"
#include "dataplane/library/client/handles.h"
#include "weft/completion.h"
#include "weft/event.h"

namespace weft {
namespace {

using internal::IsOpen;
using internal::NotOpen;
using internal::Profiled;

// Runs call(state) under the lock, or returns what `closed` makes.
template <typename State, typename Call, typename Closed>
[[gnu::always_inline]] inline auto UseLocked(const std::shared_ptr<State>& state, Call call,
                                             Closed closed) -> decltype(call(*state)) {
  if (!IsOpen(state)) return closed();
  return Locked(state->domain_lock(), [call, open = state.get()] { return call(*open); });
}

constexpr auto kZero = [] { return 0U; };
constexpr auto kFalse = [] { return false; };
constexpr auto kNoQueue = [] { return NotOpen("queue"); };
constexpr auto kNoCounter = [] { return NotOpen("counter"); };
constexpr auto kDescriptor = [](Waitable& waitable) { return waitable.Descriptor(); };
constexpr auto kReadyToSleep = [](Waitable& waitable) { return waitable.ReadyToSleep(); };

// Lets go of the handle's share. Endpoints may keep the state for longer.
template <typename State>
void Release(std::shared_ptr<State>& state) {
  if (IsOpen(state) && state->domain_lock() != nullptr) {
    state->domain_lock()->Run([&] { state->domain_lock()->Forget(*state); });
  }
  internal::Drop(state);
}

template <typename State>
Status CloseUnlessUsed(std::shared_ptr<State>& state, std::string_view what) {
  if (UseLocked(
          state, [](State& open) { return open.in_use(); }, kFalse)) {
    return {ErrorCode::kBusy, Concat("the ", what, " is in use; close what is bound to it first")};
  }
  Release(state);
  return {};
}

template <typename Change>
Status Adjust(const std::shared_ptr<internal::CounterState>& state, Change change) {
  const auto adjust = [&](Counter& counter) {
    change(counter);
    counter.Fire();
    return Status();
  };
  return UseLocked(state, adjust, kNoCounter);
}

Status RaisedByProgram() {
  return {ErrorCode::kCancelled, "the program changed the counter's error count"};
}

}  // namespace

CompletionQueue::CompletionQueue() = default;
CompletionQueue::CompletionQueue(std::shared_ptr<internal::QueueState> state)
    : state_(std::move(state)) {}
CompletionQueue::CompletionQueue(CompletionQueue&&) noexcept = default;
CompletionQueue::~CompletionQueue() { Release(state_); }

CompletionQueue& CompletionQueue::operator=(CompletionQueue&& other) noexcept {
  CompletionQueue old(std::move(other));
  std::swap(state_, old.state_);
  return *this;
}

size_t CompletionQueue::Poll(std::span<Completion> completions) {
  ProgressLoop* loop = IsOpen(state_) ? internal::AsLoop(state_->sole_endpoint()) : nullptr;
  if (loop == nullptr || internal::IsProfiled(loop)) return Wait(completions, {});
  return loop->PollAlone(*state_, completions);
}

[[gnu::noinline]] size_t CompletionQueue::Wait(std::span<Completion> completions, Timeout timeout) {
  return UseLocked(
      state_, [=](Queue& queue) { return internal::PollOrWait(queue, completions, timeout); },
      kZero);
}

Completion CompletionQueue::Wait(Timeout timeout) {
  Completion completion;
  if (Wait({&completion, 1}, timeout) != 0) return completion;
  const auto explain = [timeout](Queue& queue) {
    if (Status jam = queue.ExplainJam(timeout); !jam.ok()) return jam;
    if (queue.endpoints().size() == 1)
      return internal::AsLoop(queue.endpoints()[0])->ExplainSilence();
    return Status(ErrorCode::kTimedOut, "no operation completed in time");
  };
  completion.status = UseLocked(state_, explain, kNoQueue);
  return completion;
}

Result<int> CompletionQueue::Descriptor() { return UseLocked(state_, kDescriptor, kNoQueue); }
bool CompletionQueue::ReadyToSleep() { return UseLocked(state_, kReadyToSleep, kFalse); }

Status CompletionQueue::Post(Completion completion) {
  const auto post = [&](Queue& queue) {
    if (queue.full()) return Status(ErrorCode::kTryAgain, "the queue is full; poll it");
    Completion& entry = queue.Append(completion.operation);
    entry = std::move(completion);
    return Status();
  };
  return UseLocked(state_, post, kNoQueue);
}

void CompletionQueue::Interrupt() {
  UseLocked(
      state_, [](Queue& queue) { queue.Interrupt(); }, [] {});
}

Status CompletionQueue::Close() { return CloseUnlessUsed(state_, "queue"); }

CompletionCounter::CompletionCounter() = default;
CompletionCounter::CompletionCounter(std::shared_ptr<internal::CounterState> state)
    : state_(std::move(state)) {}
CompletionCounter::CompletionCounter(CompletionCounter&&) noexcept = default;
CompletionCounter::~CompletionCounter() { Release(state_); }

CompletionCounter& CompletionCounter::operator=(CompletionCounter&& other) noexcept {
  CompletionCounter old(std::move(other));
  std::swap(state_, old.state_);
  return *this;
}

uint64_t CompletionCounter::Read() {
  const auto read = [](Counter& counter) {
    counter.Advance();
    return counter.value();
  };
  return UseLocked(state_, Profiled<CallKind::kCounterRead>(read), kZero);
}

uint64_t CompletionCounter::ReadErrors() {
  const auto read = [](Counter& counter) {
    counter.Advance();
    return counter.ShowErrors();
  };
  return UseLocked(state_, Profiled<CallKind::kCounterRead>(read), kZero);
}

Status CompletionCounter::Add(uint64_t amount) {
  return Adjust(state_, [=](Counter& counter) { counter.Set(counter.value() + amount); });
}

Status CompletionCounter::AddErrors(uint64_t amount) {
  return Adjust(state_, [=](Counter& counter) {
    counter.SetErrors(counter.errors() + amount, RaisedByProgram());
  });
}

Status CompletionCounter::Set(uint64_t value) {
  return Adjust(state_, [=](Counter& counter) { counter.Set(value); });
}

Status CompletionCounter::SetErrors(uint64_t value) {
  return Adjust(state_, [=](Counter& counter) { counter.SetErrors(value, RaisedByProgram()); });
}

Status CompletionCounter::Wait(uint64_t threshold, Timeout timeout) {
  const auto wait = [=](Counter& counter) { return counter.Wait(threshold, timeout); };
  return UseLocked(state_, Profiled<CallKind::kCounterWait>(wait), kNoCounter);
}

Result<int> CompletionCounter::Descriptor() { return UseLocked(state_, kDescriptor, kNoCounter); }
bool CompletionCounter::ReadyToSleep() { return UseLocked(state_, kReadyToSleep, kFalse); }
Status CompletionCounter::Close() { return CloseUnlessUsed(state_, "counter"); }

EventQueue::EventQueue() = default;
EventQueue::EventQueue(std::shared_ptr<internal::EventQueueState> state)
    : state_(std::move(state)) {}
EventQueue::EventQueue(EventQueue&&) noexcept = default;
EventQueue::~EventQueue() { Release(state_); }

EventQueue& EventQueue::operator=(EventQueue&& other) noexcept {
  EventQueue old(std::move(other));
  std::swap(state_, old.state_);
  return *this;
}

std::optional<Event> EventQueue::Poll() {
  const auto poll = [](EventQueueCore& events) {
    events.Advance();
    return events.Take();
  };
  return UseLocked(state_, Profiled<CallKind::kEventPoll>(poll), [] { return std::nullopt; });
}

Result<Event> EventQueue::Wait(Timeout timeout) {
  const auto wait = [=](EventQueueCore& events) -> Result<Event> {
    events.Advance();
    if (timeout > Timeout::zero()) events.WaitUntil(timeout, [&] { return events.HasNews(); });
    if (std::optional<Event> event = events.Take()) return *std::move(event);
    return Status(ErrorCode::kTimedOut, "no event came in time");
  };
  return UseLocked(state_, Profiled<CallKind::kEventWait>(wait), kNoQueue);
}

Result<int> EventQueue::Descriptor() { return UseLocked(state_, kDescriptor, kNoQueue); }
bool EventQueue::ReadyToSleep() { return UseLocked(state_, kReadyToSleep, kFalse); }
Status EventQueue::Close() { return CloseUnlessUsed(state_, "event queue"); }

}  // namespace weft
