// Which of the peer's packets have arrived, and when to tell it.
#pragma once

#include <algorithm>
#include <cstdint>

#include "dataplane/base/clock.h"
#include "dataplane/transport/range_set.h"
#include "dataplane/transport/wire.h"

namespace weft {

class AckTracker {
 public:
  enum class Urgency : uint8_t { kNone, kSoon, kNow };

  // One past the largest number seen.
  uint64_t next_number() const { return arrived_.empty() ? 0 : arrived_.back().end; }
  // Also true for a packet too old to tell, which its sender will replace.
  bool IsDuplicate(uint64_t number) const {
    return number < next_number() && (number < forgotten_ || arrived_.Contains(number));
  }

  void Record(Instant now, Range numbers, Urgency urgency) {
    const bool in_turn = numbers.begin == next_number();
    if (in_turn) [[likely]] {
      largest_arrived_at_ = now;
      arrived_.Add(numbers);
    } else {
      RecordOutOfTurn(now, numbers);
    }
    if (urgency == Urgency::kNone) return;
    // A hole that opens or closes is news that the sender can act on.
    const bool at_once = urgency == Urgency::kNow || !in_turn;
    deadline_ = std::min(deadline_, at_once ? now : now + wire::kMaxAckDelay);
  }
  void OnOldestPending(uint64_t number) { wanted_from_ = std::max(wanted_from_, number); }

  // kNever if the peer awaits no acknowledgement.
  Instant deadline() const { return deadline_; }
  // Writes an acknowledgement frame, and returns its end. One must be owed.
  std::byte* WriteFrame(Instant now, uint64_t oldest_pending, std::byte* out);

 private:
  static constexpr size_t kMaxRanges = 127;

  void RecordOutOfTurn(Instant now, Range numbers);

  RangeSet arrived_;
  uint64_t forgotten_ = 0;
  uint64_t wanted_from_ = 0;
  Instant largest_arrived_at_;
  Instant deadline_ = kNever;
  bool saw_reordering_ = false;
};

}  // namespace weft
