// Runs a transfer whose destination is ready: it copies, compares checksums and marks it whole.
#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <stop_token>

#include "dataplane/base/job_group.h"
#include "dataplane/base/waiting.h"
#include "dataplane/gateway/node.h"
#include "service/transfers/transfer_checksums.h"
#include "service/transfers/transfer_plan.h"
#include "service/transfers/transfer_starter.h"

namespace weft::transfers {

class Transfer final : public RunningTransfer {
 public:
  Transfer(Node& node, TransferPlan plan, TransferStarter::Report report);
  ~Transfer() override { cancel_.request_stop(); }

  TransferProgress progress() const override;
  void Cancel() override { cancel_.request_stop(); }

 private:
  struct Chunk {
    uint64_t offset = 0;
    uint64_t length = 0;
    Instant start;
  };
  struct ChunkResult {
    Chunk chunk;
    Status status;
  };

  void Run(const std::stop_token& cancel);
  absl::Status Complete(const std::stop_token& cancel);
  // How many of its first bytes the destination has already.
  absl::StatusOr<uint64_t> FindResumePoint(const std::stop_token& cancel);
  // Copies the bytes from `begin` up to `end`, and returns when no chunk is in flight any more.
  absl::Status Copy(uint64_t begin, uint64_t end, const std::stop_token& cancel);
  CopyId Submit(Chunk chunk);
  // Waits a short while for chunks to end, or for `cancel`.
  std::deque<ChunkResult> AwaitChunks(const std::stop_token& cancel);
  absl::StatusOr<TransferChecksums::Pair> ComputeChecksums(uint64_t length,
                                                           ChecksumRequest::Purpose purpose,
                                                           const std::stop_token& cancel);
  // Repeats `call` across a restart of the other gateway.
  absl::Status Persist(const std::function<absl::Status()>& call, const std::stop_token& cancel);
  void Update(const std::function<void(TransferProgress&)>& change);

  Node& node_;
  const TransferPlan plan_;
  const TransferStarter::Report report_;
  Instant next_report_;

  mutable std::mutex mutex_;
  Condition chunk_ended_;
  std::deque<ChunkResult> ended_;
  TransferProgress progress_;

  std::stop_source cancel_;
  TransferChecksums checksums_{plan_, cancel_.get_token()};
  JobGroup job_;  // This comes last, so that the job has ended before the rest is destroyed.
};

}  // namespace weft::transfers
