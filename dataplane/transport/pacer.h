// Spreads a window's bytes over the round trip, so that they do not reach a queue all at once.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "dataplane/base/clock.h"

namespace weft {

class Pacer {
 public:
  // `burst` is the most that the caller ever waits for.
  void SetRate(double bytes_per_second, uint64_t burst) {
    bytes_per_ns_ = bytes_per_second / 1e9;
    ns_per_byte_ = 1 / bytes_per_ns_;
    catch_up_ = std::max(kCatchUp, 2 * TimeOf(burst));
  }

  // How many bytes may leave now.
  uint64_t Budget(Instant now) const {
    const Duration earned = std::clamp(now - spent_until_, Duration::zero(), catch_up_);
    return static_cast<uint64_t>(static_cast<double>(earned.count()) * bytes_per_ns_);
  }
  // It is rounded up, so that the budget is surely there by then.
  Instant ReadyAt(uint64_t bytes) const { return spent_until_ + TimeOf(bytes + 1) + Duration(1); }
  // Spending may run a little into debt.
  void Spend(Instant now, uint64_t bytes) {
    spent_until_ =
        std::min(std::max(spent_until_, now - catch_up_) + TimeOf(bytes), now + catch_up_);
  }

 private:
  // A sender that was idle, or without a core, may send this much time's worth at once.
  static constexpr Duration kCatchUp = std::chrono::milliseconds(1);

  Duration TimeOf(uint64_t bytes) const {
    return Duration(static_cast<int64_t>(static_cast<double>(bytes) * ns_per_byte_));
  }

  double bytes_per_ns_ = 1;
  double ns_per_byte_ = 1;
  Duration catch_up_ = kCatchUp;
  Instant spent_until_;
};

}  // namespace weft
