#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <utility>

#include "dataplane/library/channel/trimmer.h"

namespace weft {

// Pages that their owner needs only under load. They go back to the system once it has rested from
// them for a while. Make it the last member of its owner, so that it goes first.
class SparePages {
 public:
  // `discard` is given the number of bytes that have pages, on the trimmer's thread, while the
  // owner rests. It returns false if it must keep them.
  SparePages(Trimmer* trimmer, std::function<bool(size_t)> discard)
      : discard_(std::move(discard)), watch_(trimmer, [this] { return Trim(); }) {}

  // Keeps the pages until Rest, and returns how many bytes still have them.
  size_t Use() {
    if (!in_use_.load(std::memory_order_relaxed)) {
      in_use_.store(true, std::memory_order_relaxed);
      watch_.NoteUse();
    }
    return bytes_;
  }
  // Between Use and Rest, the owner has made pages for this many bytes in all.
  void GrewTo(size_t bytes) { bytes_ = bytes; }
  void Rest() {
    in_use_.store(false, std::memory_order_release);
    watch_.NoteUse();
  }

 private:
  bool Trim() {
    if (!in_use_.load(std::memory_order_acquire) && discard_(bytes_)) bytes_ = 0;
    return true;
  }

  const std::function<bool(size_t)> discard_;
  std::atomic<bool> in_use_ = false;
  size_t bytes_ = 0;
  Trimmer::Watch watch_;
};

}  // namespace weft
