#include "service/transfers/transfer.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_format.h"
#include "dataplane/base/check.h"
#include "service/peering/dataplane_status.h"

namespace weft::transfers {
namespace {

// This keeps enough in flight to cover the job's wake-ups, and leaves little to repeat after a
// broken connection.
constexpr uint64_t kChunkBytes = 8 * kMiB;
constexpr size_t kChunksInFlight = 4;
constexpr uint64_t kPrefaultBytes = 2 * kChunkBytes;
constexpr Duration kReportInterval = std::chrono::milliseconds(100);
constexpr Duration kRetryPause = std::chrono::milliseconds(20);

absl::Status Cancelled() { return absl::CancelledError("the transfer was cancelled"); }

}  // namespace

Transfer::Transfer(Node& node, TransferPlan plan, TransferStarter::Report report)
    : node_(node),
      plan_(std::move(plan)),
      report_(std::move(report)),
      progress_{.total_bytes = plan_.size, .transport = plan_.transport} {
  job_.Post(plan_.fabric, JobKind::kSlow, [this] { Run(cancel_.get_token()); });
}

TransferProgress Transfer::progress() const {
  const std::lock_guard lock(mutex_);
  return progress_;
}

void Transfer::Update(const std::function<void(TransferProgress&)>& change) {
  std::unique_lock lock(mutex_);
  const TransferProgress::Phase earlier_phase = progress_.phase;
  change(progress_);
  const TransferProgress current = progress_;
  lock.unlock();
  if (current.phase == earlier_phase && Now() < next_report_) return;
  next_report_ = Now() + kReportInterval;
  if (report_) report_(current);
}

void Transfer::Run(const std::stop_token& cancel) {
  absl::Status status = Complete(cancel);
  if (!status.ok()) {
    if (cancel.stop_requested()) status = Cancelled();
    // If this does not arrive, the region stays marked as filling, which is not served either.
    plan_.destination->EndFill(plan_.fill_id, FillOutcome::kPartial).IgnoreError();
  }
  Update([&](TransferProgress& progress) {
    progress.phase = TransferProgress::Phase::kDone;
    progress.status = status;
    if (!status.ok()) progress.checksum = 0;
  });
}

absl::Status Transfer::Complete(const std::stop_token& cancel) {
  WEFT_RETURN_IF_ERROR(Copy(plan_.size, cancel));
  Update([](TransferProgress& progress) { progress.phase = TransferProgress::Phase::kVerifying; });
  WEFT_ASSIGN_OR_RETURN(const uint64_t checksum, Verify(cancel));
  Update([&](TransferProgress& progress) { progress.checksum = checksum; });
  return Persist([&] { return plan_.destination->EndFill(plan_.fill_id, FillOutcome::kWhole); },
                 cancel);
}

absl::Status Transfer::Copy(uint64_t length, const std::stop_token& cancel) {
  std::map<uint64_t, CopyId> in_flight;  // The key is the chunk's offset.
  uint64_t next = 0;
  const auto submit_next = [&] {
    if (const uint64_t ahead = std::min(kPrefaultBytes, length - next);
        next % kPrefaultBytes == 0 && ahead > 0) {
      plan_.source->Prefault({plan_.source_key, next, ahead, /*for_writing=*/false}, cancel);
      plan_.destination->Prefault({plan_.destination_key, next, ahead, /*for_writing=*/true},
                                  cancel);
    }
    const Chunk chunk{next, std::min(kChunkBytes, length - next)};
    in_flight[chunk.offset] = Submit(chunk);
    next += chunk.length;
  };
  absl::Status outcome;
  const auto fail = [&](absl::Status cause) {
    outcome = std::move(cause);
    for (const auto& [offset, id] : in_flight) node_.CancelCopy(id);
  };

  submit_next();
  while (!in_flight.empty() || (outcome.ok() && next < length)) {
    while (outcome.ok() && next < length && in_flight.size() < kChunksInFlight) submit_next();
    uint64_t copied = 0;
    for (const auto& [chunk, status] : AwaitChunks(outcome.ok() ? cancel : std::stop_token())) {
      in_flight.erase(chunk.offset);
      if (status.ok()) {
        copied += chunk.length;
      } else if (outcome.ok() && status.code() == ErrorCode::kTryAgain) {
        // The node holds the new copy until the peer is back, and fails it if the peer stays away.
        SleepFor(kRetryPause, cancel);
        in_flight[chunk.offset] = Submit(chunk);
      } else if (outcome.ok()) {
        fail(peering::FromDataplane(status));
      }
    }
    if (outcome.ok() && cancel.stop_requested()) fail(Cancelled());
    Update([&](TransferProgress& progress) { progress.copied_bytes += copied; });
  }
  return outcome;
}

CopyId Transfer::Submit(Chunk chunk) {
  const bool pulls = plan_.direction == RegionCopy::Direction::kPull;
  const uint64_t from = RegionOffset::In(plan_.source_generation, chunk.offset);
  const uint64_t to = RegionOffset::In(plan_.destination_generation, chunk.offset);
  const RegionCopy copy{.direction = plan_.direction,
                        .fabric = plan_.fabric,
                        .peer = plan_.peer,
                        .local_key = pulls ? plan_.destination_key : plan_.source_key,
                        .local_offset = pulls ? to : from,
                        .remote_key = pulls ? plan_.source_key : plan_.destination_key,
                        .remote_offset = pulls ? from : to,
                        .length = chunk.length};
  return node_.Copy(copy, [this, chunk](Status status) {
    // Notifies under the lock, as the transfer may be destroyed as soon as that is free.
    const std::lock_guard lock(mutex_);
    ended_.push_back({chunk, std::move(status)});
    chunk_ended_.NotifyAll();
  });
}

std::deque<Transfer::ChunkResult> Transfer::AwaitChunks(const std::stop_token& cancel) {
  std::unique_lock lock(mutex_);
  const auto any_ended = [this] { return !ended_.empty(); };
  chunk_ended_.Wait(lock, any_ended, Now() + kReportInterval, cancel);
  return std::exchange(ended_, {});
}

absl::StatusOr<uint64_t> Transfer::Verify(const std::stop_token& cancel) {
  absl::StatusOr<uint64_t> sent = absl::UnavailableError("");
  absl::StatusOr<uint64_t> arrived = absl::UnavailableError("");
  const auto compute_missing = [&] {
    JobGroup source_side;
    source_side.Post(plan_.fabric, JobKind::kSlow, [&] {
      if (!sent.ok()) sent = plan_.source->Checksum(plan_.source_key, plan_.size, cancel);
    });
    if (!arrived.ok()) {
      arrived = plan_.destination->Checksum(plan_.destination_key, plan_.size, cancel);
    }
    source_side.AwaitIdle();
    return sent.ok() ? arrived.status() : sent.status();
  };
  WEFT_RETURN_IF_ERROR(Persist(compute_missing, cancel));
  if (*sent == *arrived) return sent;
  return absl::DataLossError(
      absl::StrFormat("the source's checksum is %016x and the destination's %016x; let nothing "
                      "write to either during a transfer, and copy again",
                      *sent, *arrived));
}

absl::Status Transfer::Persist(const std::function<absl::Status()>& call,
                               const std::stop_token& cancel) {
  for (Duration spent{};;) {
    const Instant start = Now();
    absl::Status status = call();
    if (!absl::IsUnavailable(status)) return status;
    SleepFor(kRetryPause, cancel);
    spent += Now() - start;
    if (spent > plan_.peer_timeout) return status;
    // An empty copy waits for the peer as long as the fabric allows, which is longer if it said
    // that it is restarting. That time does not count against the call.
    WEFT_RETURN_IF_ERROR(Copy(0, cancel));
  }
}

}  // namespace weft::transfers
