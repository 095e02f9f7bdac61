#include "service/transfers/transfer.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_format.h"
#include "dataplane/base/check.h"
#include "service/peering/dataplane_status.h"

namespace weft::transfers {
namespace {

// A restart loses what is in flight, so chunks grow only while they arrive quickly. The largest
// keep a path of 20 ms full at 3 GB/s.
constexpr size_t kChunksInFlight = 4;
constexpr uint64_t kLeastChunkBytes = 256 * kKiB;
constexpr uint64_t kFirstChunkBytes = kMiB;
constexpr uint64_t kMostChunkBytes = 16 * kMiB;
constexpr Duration kQuickChunk = std::chrono::milliseconds(200);
constexpr Duration kSlowChunk = 4 * kQuickChunk;
// Each step of the search for a resume point takes a call, and part of the last is copied again.
constexpr uint64_t kResumeSteps = 64;
constexpr uint64_t kMostResumeStepBytes = 64 * kMiB;
constexpr Duration kReportInterval = std::chrono::milliseconds(100);
constexpr Duration kRetryPause = std::chrono::milliseconds(20);

absl::Status Cancelled() { return absl::CancelledError("the transfer was cancelled"); }

uint64_t NextChunkBytes(uint64_t last_bytes, Duration last_took) {
  if (last_took < kQuickChunk) return std::min(2 * last_bytes, kMostChunkBytes);
  return last_took > kSlowChunk ? std::max(last_bytes / 2, kLeastChunkBytes) : last_bytes;
}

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
    cancel_.request_stop();
    checksums_.AwaitIdle();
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
  WEFT_ASSIGN_OR_RETURN(const uint64_t begin, plan_.resumes ? FindResumePoint(cancel) : 0);
  checksums_.KeepUp(begin);
  WEFT_RETURN_IF_ERROR(Copy(begin, plan_.size, cancel));
  Update([](TransferProgress& progress) { progress.phase = TransferProgress::Phase::kVerifying; });
  WEFT_ASSIGN_OR_RETURN(const auto checksums,
                        ComputeChecksums(plan_.size, ChecksumRequest::Purpose::kVerify, cancel));
  if (checksums.source != checksums.destination) {
    return absl::DataLossError(
        absl::StrFormat("the source's checksum is %016x and the destination's %016x; let nothing "
                        "write to either during a transfer, and copy again",
                        checksums.source, checksums.destination));
  }
  if (cancel.stop_requested()) return Cancelled();
  Update([&](TransferProgress& progress) { progress.checksum = checksums.source; });
  return Persist([&] { return plan_.destination->EndFill(plan_.fill_id, FillOutcome::kWhole); },
                 cancel);
}

// No record of the earlier copy is trusted, or even kept. The regions themselves are compared, so
// it does not matter what has become of either since.
absl::StatusOr<uint64_t> Transfer::FindResumePoint(const std::stop_token& cancel) {
  const uint64_t step = std::min(
      RoundUp(plan_.size / kResumeSteps + 1, ChecksumRequest::kLengthUnit), kMostResumeStepBytes);
  uint64_t same = 0;
  while (same < plan_.size) {
    const uint64_t length = std::min(same + step, plan_.size);
    WEFT_ASSIGN_OR_RETURN(const auto checksums,
                          ComputeChecksums(length, ChecksumRequest::Purpose::kCompare, cancel));
    if (checksums.source != checksums.destination) break;
    same = length;
    Update([&](TransferProgress& progress) { progress.copied_bytes = same; });
  }
  return same;
}

absl::Status Transfer::Copy(uint64_t begin, uint64_t end, const std::stop_token& cancel) {
  std::map<uint64_t, CopyId> in_flight;  // The key is the chunk's offset.
  uint64_t next = begin;
  uint64_t chunk_bytes = kFirstChunkBytes;
  const auto submit_next = [&] {
    const Chunk chunk{next, std::min(chunk_bytes, end - next)};
    in_flight[chunk.offset] = Submit(chunk);
    next += chunk.length;
  };
  absl::Status outcome;
  const auto fail = [&](absl::Status cause) {
    outcome = std::move(cause);
    for (const auto& [offset, id] : in_flight) node_.CancelCopy(id);
  };

  submit_next();
  while (!in_flight.empty() || (outcome.ok() && next < end)) {
    while (outcome.ok() && next < end && in_flight.size() < kChunksInFlight) submit_next();
    if (outcome.ok() && begin != end) checksums_.KeepUp(in_flight.begin()->first);
    uint64_t copied = 0;
    for (const auto& [chunk, status] : AwaitChunks(outcome.ok() ? cancel : std::stop_token())) {
      in_flight.erase(chunk.offset);
      if (status.ok()) {
        copied += chunk.length;
        if (chunk.length == chunk_bytes) {
          chunk_bytes = NextChunkBytes(chunk_bytes, Now() - chunk.start);
        }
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
  chunk.start = Now();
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

absl::StatusOr<TransferChecksums::Pair> Transfer::ComputeChecksums(uint64_t length,
                                                                   ChecksumRequest::Purpose purpose,
                                                                   const std::stop_token& cancel) {
  absl::StatusOr<TransferChecksums::Pair> checksums;
  const auto compute = [&] {
    checksums = checksums_.Compute(length, purpose);
    return checksums.status();
  };
  WEFT_RETURN_IF_ERROR(Persist(compute, cancel));
  return checksums;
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
    WEFT_RETURN_IF_ERROR(Copy(0, 0, cancel));
  }
}

}  // namespace weft::transfers
