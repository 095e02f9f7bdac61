// Finds the largest datagram that a path carries, from acknowledgements alone.
#pragma once

#include <cstdint>

#include "dataplane/base/clock.h"

namespace weft {

// Notices that things of some size are lost round after round, while none as large arrives.
class BlackHoleDetector {
 public:
  explicit BlackHoleDetector(unsigned rounds) : rounds_(rounds) {}

  void OnArrived(size_t size) {
    if (size >= smallest_lost_) Reset();
  }
  // Returns true once such losses have gone on for enough round trips, and then starts afresh.
  bool OnLost(size_t size, uint64_t number, uint64_t next_number);

 private:
  void Reset() {
    strikes_ = 0;
    smallest_lost_ = SIZE_MAX;
  }

  unsigned rounds_;
  unsigned strikes_ = 0;
  size_t smallest_lost_ = SIZE_MAX;
  uint64_t next_round_ = 0;
};

class PathMtu {
 public:
  // With `is_known`, the path is taken to carry the maximum. No size counts the link's trailer.
  explicit PathMtu(size_t max_datagram_size, bool is_known = false, size_t trailer_size = 0);

  size_t datagram_size() const { return size_; }
  // Some paths carry datagrams, but not the bursts that a sender's offload makes of them.
  bool allows_bursts(Instant now) const { return now >= bursts_resume_at_; }

  // The size to try now, or 0. Only one probe is out at a time.
  size_t ProbeSize() const { return ceiling_ <= size_ || probe_is_out_ ? 0 : NextGuess(); }
  void OnProbeSent() { probe_is_out_ = true; }
  void OnProbeAcknowledged(size_t size);
  void OnProbeLost(size_t size);
  void OnProbeUnsent() { probe_is_out_ = false; }
  // The link will not send a datagram of this size.
  void OnTooLarge(size_t size);

  // Searches again now and then, while there is traffic to gain from it.
  void OnDataSent(Instant now) {
    if (size_ == max_size_ || ceiling_ > size_) {
      search_again_at_ = kNever;
    } else if (search_again_at_ == kNever || now >= search_again_at_) {
      PlanSearch(now);
    }
  }
  // `burst_size` is 0 for a datagram sent alone. OnDataLost() is true if it found a black hole.
  void OnDataAcknowledged(size_t size, size_t burst_size) {
    large_datagrams_.OnArrived(size);
    bursts_.OnArrived(burst_size);
  }
  bool OnDataLost(Instant now, size_t size, size_t burst_size, uint64_t number,
                  uint64_t next_number);

 private:
  size_t NextGuess() const;
  void PlanSearch(Instant now);

  size_t trailer_size_;
  size_t max_size_;
  size_t size_;
  size_t ceiling_;  // The largest that is not known to fail.
  bool probe_is_out_ = false;
  unsigned probes_lost_ = 0;
  Instant search_again_at_ = kNever;
  Instant bursts_resume_at_;
  BlackHoleDetector large_datagrams_;
  BlackHoleDetector bursts_;
};

}  // namespace weft
