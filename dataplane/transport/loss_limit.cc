#include "dataplane/transport/loss_limit.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "dataplane/base/bytes.h"

namespace weft {
namespace {

// An overflow leaves this part of the window, and each round adds this many bytes. CUBIC adds half
// a packet to match Reno, but paced packets meet fewer overflows than TCP's bursts do.
constexpr double kKeptAfterOverflow = 0.7;
constexpr double kBytesPerRound = 500;
// From this size on, the step grows with the root of the window, or a long path would take minutes.
constexpr double kLargeWindow = 128 * kKiB;
// After so many rounds without a cut, the competitor has probably left, and the step keeps
// doubling.
constexpr uint32_t kPatientRounds = 128;
constexpr double kRoundsPerDoubling = 8;
// A bound this far above the window says nothing any more.
constexpr uint64_t kForgottenFactor = 4;

// Loss of more than one byte in this many is never taken for noise.
constexpr uint64_t kHeavyLossOneIn = 8;
// That is judged on this many reports or this many losses. With fewer of both, random loss of 5%
// would often look heavy.
constexpr uint32_t kEnoughReports = 64;
constexpr uint32_t kEnoughLosses = 8;
// With less in flight, every loss would wait for a timer. So only a queue that overflows, as when
// many send to one, takes the bound lower.
constexpr uint64_t kLeastLimitUnderNoise = 16 * kKiB;
// Many small windows that all grew by a whole step would overflow a queue in every round.
constexpr double kLargestPartPerRound = 1.0 / 48;

// This many more losses at a short queue than at a long one show a noisy path, for the longer of
// these two times.
constexpr uint32_t kSignsOfNoise = 3;
constexpr Duration kNoiseMemory = std::chrono::seconds(1);
constexpr int kNoiseMemoryRounds = 64;

}  // namespace

void LossLimit::OnLost(Instant sent_at, uint64_t bytes, bool queue_was_short) {
  if (sent_at < cut_at_) return;
  evidence_.bytes += bytes;
  evidence_.lost_bytes += bytes;
  ++evidence_.reports;
  ++evidence_.losses;
  if (queue_was_short) {
    ++signs_of_noise_;
  } else {
    overflowed_ = true;
    if (signs_of_noise_ > 0) --signs_of_noise_;
  }
}

bool LossLimit::EndRound(const Round& round) {
  const bool overflowed = std::exchange(overflowed_, false);
  if (CutIfHeavy(round, overflowed)) return true;
  if (signs_of_noise_ >= kSignsOfNoise) {
    signs_of_noise_ = 0;
    noisy_until_ = round.now + std::max(kNoiseMemory, kNoiseMemoryRounds * round.round_trip);
    if (cut_was_light_) limit_ = kNoLimit;
  }
  if (overflowed && round.now >= noisy_until_) {
    cut_was_light_ = true;
    const auto kept = static_cast<uint64_t>(static_cast<double>(round.window) * kKeptAfterOverflow);
    if (kept > round.light_loss_floor) {
      Cut(round, kept);
    } else {
      // The evidence goes on gathering, as only heavy loss can lower the bound from here.
      limit_ = std::max(round.light_loss_floor, kLeastWindow);
      rounds_since_cut_ = 0;
    }
  } else if (limit_ != kNoLimit && round.window_in_use) {
    Raise(round);
  }
  return false;
}

bool LossLimit::CutIfHeavy(const Round& round, bool overflowed) {
  if (evidence_.reports < kEnoughReports && evidence_.losses < kEnoughLosses) return false;
  const Evidence evidence = std::exchange(evidence_, {});
  if (evidence.lost_bytes * kHeavyLossOneIn <= evidence.bytes) return false;
  const uint64_t delivered = round.window * (evidence.bytes - evidence.lost_bytes) / evidence.bytes;
  const uint64_t kept = std::clamp(delivered, round.window / 2, round.window * 3 / 4);
  Cut(round, overflowed ? kept : std::max(kept, kLeastLimitUnderNoise));
  cut_was_light_ = false;
  signs_of_noise_ = 0;
  return true;
}

void LossLimit::Cut(const Round& round, uint64_t limit) {
  limit_ = std::max(limit, kLeastWindow);
  cut_at_ = round.now;
  rounds_since_cut_ = 0;
  evidence_ = {};
}

void LossLimit::Raise(const Round& round) {
  const double size = static_cast<double>(limit_) / kLargeWindow;
  double step = round.weight * std::min(kBytesPerRound * std::sqrt(std::max(size, 1.0)),
                                        kLargestPartPerRound * static_cast<double>(limit_));
  // On a noisy path, heavy loss is often only bad luck.
  const uint32_t patience = round.now < noisy_until_ ? 0 : kPatientRounds;
  if (++rounds_since_cut_ > patience) {
    step *= std::exp2((rounds_since_cut_ - patience) / kRoundsPerDoubling);
  }
  if (patience == 0) step = std::max(step, static_cast<double>(limit_) / 8);
  limit_ = std::max(limit_ + 1 + static_cast<uint64_t>(step), round.light_loss_floor);
  if (limit_ > kForgottenFactor * round.window) limit_ = kNoLimit;
}

}  // namespace weft
