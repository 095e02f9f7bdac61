#pragma once

#include <cstdint>
#include <utility>

namespace weft {

// Says that an endpoint's next pass has work that cannot be done from deep within the handling of a
// record, such as burying a peer. A chore counts as work, so it also wakes those who sleep.
class Chores {
 public:
  bool due() const { return due_; }
  void Add() { due_ = true; }
  bool Take() { return std::exchange(due_, false); }

  // While anyone watches, the end of each operation is a chore.
  void WatchEndings() { ++watchers_; }
  void UnwatchEndings() { --watchers_; }
  void OnOperationEnded() { due_ |= watchers_ != 0; }

 private:
  bool due_ = false;
  uint8_t watchers_ = 0;
};

}  // namespace weft
