// Cuts reads into pieces, posts each on a path, and ends a read once no device can write its
// destination any more.
#pragma once

#include <memory>
#include <utility>

#include "dataplane/base/pool.h"
#include "dataplane/link/rdma/rail_health.h"
#include "dataplane/link/rdma/read_peer.h"

namespace weft {

class StripingReader final : public RdmaReader {
 public:
  StripingReader(const RdmaReaderOptions& options, std::shared_ptr<WakeSet> wake,
                 ReadHandler& handler)
      : options_(options), handler_(handler), wake_(std::move(wake)), health_(options_, wake_) {}
  ~StripingReader() override;

  Result<ReadId> Start(ReadRequest request) override;
  void Cancel(ReadId id) override;
  void OnPathsChanged() override { may_issue_ = true; }
  uint32_t Poll(Instant now) override;
  bool PrepareToSleep() override;
  int wait_descriptor() const override { return wake_->descriptor(); }

 private:
  void TendRails();
  uint32_t Schedule();
  // Returns how many pieces it issued and reads it failed. That is 0 if the peer has to wait.
  uint32_t Serve(ReadPeer& peer);
  ReadPiece& Cut(Read& read);
  void Issue(ReadPiece& piece, ReadPath& path);
  uint32_t Collect();
  uint32_t Collect(ReadRail& rail);
  void OnFailed(ReadPiece& piece, WorkError error);
  void RepeatAfterRebuild(ReadPiece& piece);
  void Repeat(ReadPiece& piece);
  void Discard(ReadPiece& piece);
  void Fail(Read& read, ErrorCode error);
  void EndIfSettled(Read& read);
  uint32_t Deliver();

  const RdmaReaderOptions options_;
  ReadHandler& handler_;
  const std::shared_ptr<WakeSet> wake_;
  Instant now_;
  Instant next_timer_ = kNever;  // When a path's rest ends, or a rail may have stalled.
  bool may_issue_ = false;

  Pool<Read> reads_;
  Pool<ReadPiece> pieces_;
  List<ReadPeer, &ReadPeer::links> waiting_peers_;
  List<ReadRail, &ReadRail::links> busy_rails_;
  ReadList ended_;
  RailHealth health_;
};

}  // namespace weft
