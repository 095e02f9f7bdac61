#include "dataplane/transport/ack_tracker.h"

#include <algorithm>
#include <limits>

namespace weft {

void AckTracker::RecordOutOfTurn(Instant now, Range numbers) {
  if (numbers.begin < next_number()) {
    saw_reordering_ = true;
  } else {
    largest_arrived_at_ = now;
  }
  arrived_.Add(numbers);
  if (arrived_.size() > kMaxRanges) {
    forgotten_ = arrived_.front().end;
    arrived_.RemoveBelow(forgotten_);
  }
}

std::byte* AckTracker::WriteFrame(Instant now, uint64_t oldest_pending, std::byte* out) {
  constexpr uint64_t kMaxCount = std::numeric_limits<uint16_t>::max();
  const int64_t delay_us = (now - largest_arrived_at_) / std::chrono::microseconds(1);
  wire::AckHeader header{
      .largest = next_number() - 1,
      .oldest_pending = oldest_pending,
      .delay_us = static_cast<uint32_t>(std::clamp<int64_t>(delay_us, 0, UINT32_MAX)),
      .range_count = 0,
      .flags = saw_reordering_ ? wire::kSawReordering : uint16_t{0}};
  std::byte* const header_place = wire::Put(out, wire::FrameType::kAck);
  out = header_place + sizeof header;

  const std::span<const Range> ranges = arrived_.ranges();
  for (size_t i = ranges.size() - 1;; --i) {
    const uint64_t received = ranges[i].size();
    const uint64_t missing = i == 0 ? 0 : ranges[i].begin - ranges[i - 1].end;
    const bool last = ++header.range_count == wire::kMaxAckRanges || i == 0 ||
                      ranges[i - 1].end <= wanted_from_ || std::max(received, missing) > kMaxCount;
    out = wire::Put(out, wire::AckRange{static_cast<uint16_t>(std::min(received, kMaxCount)),
                                        static_cast<uint16_t>(last ? 0 : missing)});
    if (last) break;
  }
  wire::Put(header_place, header);
  deadline_ = kNever;
  saw_reordering_ = false;
  return out;
}

}  // namespace weft
