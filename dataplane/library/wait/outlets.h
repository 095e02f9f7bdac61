// Where an engine reports: what stands behind completion queues, counters and event queues.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <new>
#include <optional>
#include <span>
#include <utility>
#include <vector>
#include "dataplane/library/wait/waitable.h"
#include "weft/completion.h"
#include "weft/event.h"

namespace weft {

struct Op;

class Queue : public Waitable {
 public:
  Queue(DomainLock* domain_lock, size_t capacity) : Waitable(domain_lock), capacity_(capacity) {}

  size_t size() const { return size_; }
  bool full() const { return size_ >= capacity_; }
  // Whether even an operation that makes an entry only if it fails must wait.
  bool flooded() const { return size_ >= capacity_ + kRoomForFailures; }
  // Entries of operations that take a place in a send queue.
  uint32_t outbound() const { return outbound_; }

  // A new entry, even if the queue is full. Its status is ok, and the rest is to be filled in.
  [[gnu::always_inline]] Completion& Append(Operation operation) {
    if (must_grow()) [[unlikely]] {
      Grow();
    }
    return AppendWithoutGrowing(operation);
  }
  bool must_grow() const { return size_ == room_; }
  [[gnu::always_inline]] Completion& AppendWithoutGrowing(Operation operation) {
    ++size_;
    outbound_ += IsOutbound(operation);
    return *std::exchange(tail_, After(tail_));
  }
  // Moves the oldest entries out, and returns their number. Advances nothing.
  size_t Take(std::span<Completion> completions);

  size_t Poll(std::span<Completion> completions);
  size_t Wait(std::span<Completion> completions, Timeout timeout);
  // Any thread may call it, once the alarm is open.
  void Interrupt();
  // Waits end from now on, as no entry will come.
  void SetExhausted() { exhausted_ = true; }

  bool HasNews() const override { return size_ != 0 || interrupted_.load(); }

 private:
  static constexpr size_t kRoomForFailures = 65536;

  static uint32_t IsOutbound(Operation operation) {
    constexpr uint32_t kSendReadWriteAndAtomics = 0b111101;
    return kSendReadWriteAndAtomics >> (static_cast<uint32_t>(operation) % 32) & 1;
  }
  Completion* After(Completion* slot) { return slot + 1 == end_ ? slots_.data() : slot + 1; }
  [[gnu::noinline]] void Grow();
  size_t HandOver(std::span<Completion> completions);
  void OnNewsTold() override;

  // A ring, walked by pointer because an entry's size is no power of two.
  std::vector<Completion> slots_;
  Completion* head_ = nullptr;
  Completion* tail_ = nullptr;
  Completion* end_ = nullptr;
  size_t size_ = 0;
  size_t room_ = 0;
  size_t capacity_;
  uint32_t outbound_ = 0;
  std::atomic<bool> interrupted_{false};
  bool exhausted_ = false;
};

[[gnu::always_inline]] inline size_t Queue::Take(std::span<Completion> completions) {
  const size_t count = std::min(completions.size(), size_);
  Completion* head = head_;
  uint32_t outbound = 0;
  for (Completion& out : completions.first(count)) {
    outbound += IsOutbound(head->operation);
    // A move, by whole words: a Status is one pointer, and nothing points back at it.
    out.status.~Status();
    std::memcpy(static_cast<void*>(&out), static_cast<const void*>(head), sizeof out);
    new (&head->status) Status();
    head = After(head);
  }
  head_ = head;
  size_ -= count;
  outbound_ -= outbound;
  return count;
}

class Counter : public Waitable, public std::enable_shared_from_this<Counter> {
 public:
  using Waitable::Waitable;

  uint64_t value() const { return value_; }
  uint64_t errors() const { return errors_; }
  // The same, and the program has seen them.
  uint64_t ShowErrors() { return errors_shown_ = errors_; }
  void Set(uint64_t value) { value_ = value; }
  void SetErrors(uint64_t errors, Status cause);
  Status Wait(uint64_t threshold, Timeout timeout);

  void AddTrigger(Engine& engine, Op& op);
  void RemoveTrigger(const Op& op);
  bool has_due_triggers() const {
    return !triggers_.empty() && triggers_.begin()->first <= value_ + errors_;
  }
  // Starts the operations whose threshold has been reached. No engine may be at work.
  void Fire();

  bool in_use() const override {
    return !engines().empty() || !triggers_.empty() || registrations != 0;
  }
  bool HasNews() const override { return value_ != value_told_ || errors_ != errors_told_; }

  std::atomic<uint32_t> registrations{0};  // That are bound to it.

 private:
  void OnNewsTold() override;

  uint64_t value_ = 0;
  uint64_t errors_ = 0;
  std::multimap<uint64_t, std::pair<Engine*, Op*>> triggers_;
  Status latest_failure_;
  uint64_t errors_shown_ = 0;
  uint64_t value_told_ = 0;
  uint64_t errors_told_ = 0;
};

class EventQueueCore : public Waitable {
 public:
  EventQueueCore(DomainLock* domain_lock, const EventQueueOptions& options)
      : Waitable(domain_lock), options_(options) {}

  bool wants_peer_events() const { return options_.peer_events; }
  bool full() const { return events_.size() >= options_.size; }
  void Push(Event event);
  std::optional<Event> Take();

  bool HasNews() const override { return !events_.empty(); }

 private:
  const EventQueueOptions options_;
  std::deque<Event> events_;
};

}  // namespace weft
