#include "dataplane/library/wait/queue.h"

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
  for (Pollable* endpoint : endpoints()) endpoint->OnEntriesTaken(was_full);
  return count;
}

size_t Queue::Poll(std::span<Completion> completions) {
  for (Pollable* endpoint : endpoints()) endpoint->Poll();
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

}  // namespace weft
