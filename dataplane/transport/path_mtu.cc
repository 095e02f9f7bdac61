#include "dataplane/transport/path_mtu.h"

#include <algorithm>
#include <chrono>

#include "dataplane/link/link.h"
#include "dataplane/transport/wire.h"

namespace weft {
namespace {

// A connection starts with a size that nearly every path carries, tunnels included.
constexpr size_t kFirstSize = 1200;
// MTUs of 9000 and 1500 leave these over IPv4 and IPv6, so they are tried before bisecting.
constexpr size_t kLikelySizes[] = {8972, 8952, 1472, 1452};
// One lost probe may be chance, so a size fails only after this many.
constexpr unsigned kProbeAttempts = 3;
// After this many round trips in which only smaller datagrams arrive, the path has shrunk.
constexpr unsigned kDatagramRounds = 4;
// A filter that sees bursts uncut may drop them. That takes more rounds to believe, so that smaller
// datagrams are tried first.
constexpr unsigned kBurstRounds = 8;
// Bursts from this size up count as alike, since their size changes with that of their datagrams.
constexpr size_t kLargeBurst = 8 * kKiB;
constexpr Duration kSearchInterval = std::chrono::seconds(30);
constexpr Duration kBurstPause = std::chrono::seconds(10);

}  // namespace

bool BlackHoleDetector::OnLost(size_t size, uint64_t number, uint64_t next_number) {
  smallest_lost_ = std::min(smallest_lost_, size);
  if (number < next_round_) return false;
  next_round_ = next_number;
  if (++strikes_ < rounds_) return false;
  Reset();
  return true;
}

PathMtu::PathMtu(size_t max_datagram_size, bool is_known, size_t trailer_size)
    : trailer_size_(trailer_size),
      max_size_(std::clamp(max_datagram_size, wire::kMinDatagramSize, kMaxBurstBytes)),
      size_(is_known ? max_size_ : std::min(kFirstSize, max_size_)),
      ceiling_(max_size_),
      large_datagrams_(kDatagramRounds),
      bursts_(kBurstRounds) {}

size_t PathMtu::NextGuess() const {
  if (ceiling_ == max_size_) return ceiling_;
  for (const size_t on_wire : kLikelySizes) {
    const size_t likely = on_wire - trailer_size_;
    if (likely > size_ && likely <= ceiling_) return likely;
    if (likely == size_) return size_ + 1;  // Its failure ends the search.
  }
  return (size_ + ceiling_ + 1) / 2;
}

void PathMtu::OnProbeAcknowledged(size_t size) {
  probe_is_out_ = false;
  probes_lost_ = 0;
  size_ = std::max(size_, size);
}

void PathMtu::OnProbeLost(size_t size) {
  probe_is_out_ = false;
  if (++probes_lost_ < kProbeAttempts) return;
  probes_lost_ = 0;
  ceiling_ = std::min(ceiling_, size - 1);
}

void PathMtu::OnTooLarge(size_t size) {
  probes_lost_ = 0;
  ceiling_ = std::min(ceiling_, size - 1);
  if (size <= size_) size_ = wire::kMinDatagramSize;
}

void PathMtu::PlanSearch(Instant now) {
  if (search_again_at_ == kNever) {
    search_again_at_ = now + kSearchInterval;
  } else {
    ceiling_ = max_size_;
    search_again_at_ = kNever;
  }
}

bool PathMtu::OnDataLost(Instant now, size_t size, size_t burst_size, uint64_t number,
                         uint64_t next_number) {
  if (burst_size != 0 && bursts_.OnLost(std::min(burst_size, kLargeBurst), number, next_number)) {
    bursts_resume_at_ = now + kBurstPause;
    return true;
  }
  if (size <= wire::kMinDatagramSize || size > size_) return false;
  if (!large_datagrams_.OnLost(size, number, next_number)) return false;
  // If it was only bad luck, the first probe puts things right.
  size_ = wire::kMinDatagramSize;
  ceiling_ = max_size_;
  probes_lost_ = 0;
  return true;
}

}  // namespace weft
