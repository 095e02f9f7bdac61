// What a receiver lets its senders on other nodes have under way.
#pragma once

#include <algorithm>
#include <cstdint>

#include "dataplane/formats/uplink_layout.h"
#include "dataplane/formats/uplink_records.h"
#include "dataplane/library/channel/path_window.h"

namespace weft {

// Shares some bytes among those who ask for them.
class CreditPool {
 public:
  explicit CreditPool(uint32_t bytes) : bytes_(bytes) {}

  // Moves `credit` towards what is wanted, within a fair share and what the others leave.
  void Renew(uint32_t& credit, uint32_t wanted) {
    Surrender(credit);
    if (wanted == 0) return;
    // A single byte of credit counts its holder, so that the others shrink to make room for it.
    credit = std::max(std::min({wanted, bytes_ / (holders_ + 1), bytes_ - given_}), 1U);
    given_ += credit - 1;
    ++holders_;
  }

  void Surrender(uint32_t& credit) {
    if (credit == 0) return;
    given_ -= credit - 1;
    --holders_;
    credit = 0;
  }

  uint32_t holders() const { return holders_; }

 private:
  const uint32_t bytes_;
  uint32_t given_ = 0;  // Not counting each holder's first byte.
  uint32_t holders_ = 0;
};

// An endpoint's two pools.
struct CreditPools {
  // Every sender gets a share of half the down ring. The other half takes first windows, replies
  // and the gateway's notices.
  static constexpr uint32_t kShareBytes = UplinkLayout::kDownRingBytes / 2;
  // Long paths and long messages need more. That is mostly in the network, and the gateway holds it
  // if the program stops reading.
  static constexpr uint32_t kExtraBytes = 7 * kMiB;
  static_assert(kExtraBytes < kMaxHeldBytes);

  // What is under way still arrives once an endpoint holds `max_unexpected_bytes`.
  explicit CreditPools(uint64_t max_unexpected_bytes = UINT64_MAX)
      : extra(static_cast<uint32_t>(std::min<uint64_t>(kExtraBytes, max_unexpected_bytes / 2))) {}

  CreditPool shares{kShareBytes};
  CreditPool extra;
};

// What one sender has of them.
class Credit {
 public:
  static constexpr uint32_t kLargestShare = CreditPools::kShareBytes / 2;
  static constexpr uint32_t kMost = 5 * kMiB;

  explicit Credit(CreditPools& pools) : pools_(pools) {}
  Credit(const Credit&) = delete;
  Credit& operator=(const Credit&) = delete;
  ~Credit() {
    pools_.shares.Surrender(share_);
    pools_.extra.Surrender(extra_);
  }

  uint32_t bytes() const { return share_ + extra_; }

  void CountArrived(size_t bytes) { path_.Count(bytes); }
  // The sender has messages that need this much.
  void NoteWanted(uint32_t bytes) { wanted_ = std::max(wanted_, bytes); }

  void Renew(Instant now, Duration round_trip) {
    pools_.shares.Renew(share_, kLargestShare);
    const uint64_t useful = std::max<uint64_t>(path_.Update(now, round_trip), wanted_);
    pools_.extra.Renew(extra_, std::clamp<uint64_t>(useful, share_, kMost) - share_);
  }

  // The sender has fallen silent. It keeps a share that nobody else needs, so that a program which
  // computes between its messages does not start afresh each time. Returns whether it lost any.
  bool Lapse() {
    const uint32_t before = bytes();
    if (pools_.shares.holders() * kLargestShare > CreditPools::kShareBytes) {
      pools_.shares.Surrender(share_);
    }
    pools_.extra.Surrender(extra_);
    wanted_ = 0;
    path_ = {};
    return bytes() != before;
  }

 private:
  CreditPools& pools_;
  PathWindow path_;
  uint32_t share_ = 0;
  uint32_t extra_ = 0;
  uint32_t wanted_ = 0;
};

}  // namespace weft
