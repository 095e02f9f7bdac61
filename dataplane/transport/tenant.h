// What the connections of one fabric have in common: a weight, and memory for wide windows.
#pragma once

#include <cstdint>

#include "dataplane/base/bytes.h"

namespace weft {

struct Tenant {
  // Enough to fill 100 Gb/s over round trips of 10 ms, in both directions.
  static constexpr uint64_t kWindowBytes = 256 * kMiB;

  double weight = 1;  // Over the default weight.
  uint64_t spare_window_bytes = kWindowBytes;
};

// How many bytes one direction of a stream may hold. It starts with some that are its own, and
// borrows more from its tenant as the path needs them.
class WindowMemory {
 public:
  // `tenant` must outlive it.
  WindowMemory(Tenant& tenant, uint64_t own, uint64_t most)
      : tenant_(tenant), own_(own), most_(most), size_(own) {}
  WindowMemory(const WindowMemory&) = delete;
  WindowMemory& operator=(const WindowMemory&) = delete;
  ~WindowMemory() { GiveBack(); }

  uint64_t size() const { return size_; }
  // False, and nothing changes, if it cannot grow to `bytes`.
  bool Cover(uint64_t bytes) {
    if (bytes <= size_) [[likely]] {
      return true;
    }
    if (bytes > most_ || bytes - size_ > tenant_.spare_window_bytes) return false;
    tenant_.spare_window_bytes -= bytes - size_;
    size_ = bytes;
    return true;
  }
  void GiveBack() {
    tenant_.spare_window_bytes += size_ - own_;
    size_ = own_;
  }

 private:
  Tenant& tenant_;
  const uint64_t own_;
  const uint64_t most_;
  uint64_t size_;
};

}  // namespace weft
