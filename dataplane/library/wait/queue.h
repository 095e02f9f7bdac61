#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <new>
#include <span>
#include <utility>
#include <vector>

#include "dataplane/library/wait/waitable.h"
#include "weft/completion.h"

namespace weft {

// The entries of a completion queue. It grows past its capacity rather than lose an entry.
class Queue : public Waitable {
 public:
  Queue(DomainLock* domain_lock, size_t capacity) : Waitable(domain_lock), capacity_(capacity) {}

  size_t size() const { return size_; }
  bool full() const { return size_ >= capacity_; }
  // Whether the queue is so far past its capacity that it has no room even for failures.
  bool flooded() const { return size_ >= capacity_ + kRoomForFailures; }
  // How many entries are of operations that take a place in a send queue.
  uint32_t outbound() const { return outbound_; }

  // Adds an entry, even if the queue is full. Its status is ok, and the caller fills in the rest.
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
  // Moves the oldest entries out, and returns their number. It polls no endpoint.
  size_t Take(std::span<Completion> completions);

  size_t Poll(std::span<Completion> completions);
  size_t Wait(std::span<Completion> completions, Timeout timeout);
  // Any thread may call it, once the alarm is open.
  void Interrupt();
  // Makes every wait end at once, because no entry will ever come.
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

}  // namespace weft
