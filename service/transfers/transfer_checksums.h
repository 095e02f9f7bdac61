// Has both ends of a transfer compute their checksums, beside the copy and without holding it up.
#pragma once

#include <atomic>
#include <cstdint>
#include <stop_token>
#include <utility>

#include "absl/status/statusor.h"
#include "dataplane/base/job_group.h"
#include "service/transfers/transfer_plan.h"

namespace weft::transfers {

// Only the transfer's job calls it.
class TransferChecksums {
 public:
  struct Pair {
    uint64_t source = 0;
    uint64_t destination = 0;
  };

  // The plan must outlive it. `cancel` ends the calls that are under way.
  TransferChecksums(const TransferPlan& plan, std::stop_token cancel)
      : plan_(plan), cancel_(std::move(cancel)) {}

  // Says that the first `length` bytes are in place. Returns at once.
  void KeepUp(uint64_t length);
  // Waits for both ends' checksums of their first `length` bytes.
  absl::StatusOr<Pair> Compute(uint64_t length, ChecksumRequest::Purpose purpose);
  // Returns once this touches no region of this gateway any more.
  void AwaitIdle() { calls_.AwaitIdle(); }

 private:
  absl::StatusOr<uint64_t> Ask(bool of_destination, uint64_t length,
                               ChecksumRequest::Purpose purpose) const;

  const TransferPlan& plan_;
  const std::stop_token cancel_;
  uint64_t next_keep_up_ = 0;
  std::atomic<int> ends_keeping_up_ = 0;
  JobGroup calls_;  // This comes last, so that its jobs have ended before the rest is destroyed.
};

}  // namespace weft::transfers
