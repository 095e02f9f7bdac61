// What the connections of one fabric on one shard have in common: a weight, and memory for wide
// windows.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>

#include "dataplane/base/bytes.h"
#include "dataplane/base/clock.h"

namespace weft {

// How many of a tenant's connections have lately been filling a queue, on average. All shards
// count in one.
class Crowd {
 public:
  double size() const { return size_.load(std::memory_order_relaxed); }

  // One connection has ended a round, of which it spent `filling` so.
  void OnRound(Instant now, Duration filling) {
    if (filling != Duration::zero()) filling_ += filling.count();
    Instant since = since_.load(std::memory_order_relaxed);
    if (now - since < kPeriod || !since_.compare_exchange_strong(since, now)) return;
    size_ = std::max(1.0, Seconds(Duration(filling_.exchange(0))) / Seconds(now - since));
  }

 private:
  static constexpr Duration kPeriod = std::chrono::milliseconds(100);

  std::atomic<double> size_ = 1;
  std::atomic<Duration::rep> filling_ = 0;
  std::atomic<Instant> since_;
};

struct Tenant {
  // Enough to fill 100 Gb/s over round trips of 10 ms, in both directions.
  static constexpr uint64_t kWindowBytes = 256 * kMiB;

  // The weight is divided, so that a fabric gains nothing by flooding many peers at once.
  double weight_of_connection() const { return weight / crowd->size(); }

  double weight = 1;  // Over the default weight.
  std::shared_ptr<Crowd> crowd = std::make_shared<Crowd>();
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
