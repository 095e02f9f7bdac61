#include "service/transfers/transfer_checksums.h"

#include "dataplane/base/check.h"

namespace weft::transfers {
namespace {

// A call costs as much as the checksum of a few MiB, so the ends hear only of steps this long.
constexpr uint64_t kKeepUpBytes = 32 * kMiB;
// The end of a copy is quicker without a call that the verification would have to wait for.
constexpr uint64_t kLeastBytesLeft = 4 * kMiB;

}  // namespace

// The ends start together. Where a checksum takes its core from the poller, the copy then pauses
// once for both.
void TransferChecksums::KeepUp(uint64_t length) {
  length -= length % ChecksumRequest::kLengthUnit;
  if (length < next_keep_up_ || plan_.size - length < kLeastBytesLeft || ends_keeping_up_ != 0) {
    return;
  }
  next_keep_up_ = length + kKeepUpBytes;
  ends_keeping_up_ = 2;
  for (const bool of_destination : {false, true}) {
    calls_.Post(plan_.fabric, JobKind::kSlow, [this, of_destination, length] {
      // A later call makes up for one that fails, or the copy fails for the same cause.
      Ask(of_destination, length, ChecksumRequest::Purpose::kKeepUp).IgnoreError();
      --ends_keeping_up_;
    });
  }
}

absl::StatusOr<TransferChecksums::Pair> TransferChecksums::Compute(
    uint64_t length, ChecksumRequest::Purpose purpose) {
  calls_.AwaitIdle();
  absl::StatusOr<uint64_t> source;
  calls_.Post(plan_.fabric, JobKind::kSlow,
              [&] { source = Ask(/*of_destination=*/false, length, purpose); });
  const absl::StatusOr<uint64_t> destination = Ask(/*of_destination=*/true, length, purpose);
  calls_.AwaitIdle();
  WEFT_RETURN_IF_ERROR(source.status());
  WEFT_RETURN_IF_ERROR(destination.status());
  return Pair{*source, *destination};
}

absl::StatusOr<uint64_t> TransferChecksums::Ask(bool of_destination, uint64_t length,
                                                ChecksumRequest::Purpose purpose) const {
  TransferEnd& end = of_destination ? *plan_.destination : *plan_.source;
  return end.Checksum({.key = of_destination ? plan_.destination_key : plan_.source_key,
                       .fill_id = plan_.fill_id,
                       .length = length,
                       .purpose = purpose,
                       .for_writing = of_destination},
                      cancel_);
}

}  // namespace weft::transfers
