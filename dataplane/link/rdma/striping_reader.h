// The home poller's part in RDMA reads. It cuts them into pieces, gives each piece a path, and ends
// a read once no device can write its destination any more.
#pragma once

#include <memory>
#include <vector>

#include "dataplane/base/pool.h"
#include "dataplane/link/rdma/rail_health.h"
#include "dataplane/link/rdma/read_peer.h"

namespace weft {

class StripingReader final : public RdmaReader {
 public:
  StripingReader(const RdmaReaderOptions& options, ReadHandler& handler)
      : options_(options), handler_(handler), health_(options_, pollers_) {}
  ~StripingReader() override;

  Status StartPollers(const RdmaDevices& devices) { return pollers_.Start(devices, options_); }

  Result<ReadId> Start(ReadRequest request) override;
  void Cancel(ReadId id) override;
  bool UpdatePeer(ReadPeer& peer, std::span<const RailAddress> peer_rails) override;
  void CheckRails(const std::shared_ptr<RdmaFabric>& fabric) override { health_.Check(fabric); }
  uint32_t Poll(Instant now) override;
  bool PrepareToSleep() override;
  int wait_descriptor() const override { return pollers_.wake()->descriptor(); }
  std::vector<ReadPollerLoad> poller_loads() const override { return pollers_.loads(); }

 private:
  void TendRails();
  uint32_t Schedule();
  bool IssueNext(ReadPeer& peer);
  ReadPiece& Cut(Read& read);
  void Issue(ReadPiece& piece, ReadPath& path);
  void OnFinished(ReadPiece& piece);
  void OnArrived(ReadPiece& piece);
  void OnFailed(ReadPiece& piece);
  void RepeatAfterRebuild(ReadPiece& piece);
  void Repeat(ReadPiece& piece);
  void Discard(ReadPiece& piece);
  void Fail(Read& read, ErrorCode error);
  void EndIfSettled(Read& read);
  uint32_t Deliver();

  const RdmaReaderOptions options_;
  ReadHandler& handler_;
  Instant now_;
  Instant next_timer_ = kNever;  // When a path's rest ends, or a rail may have stalled.
  bool may_issue_ = false;

  Pool<Read> reads_;
  Pool<ReadPiece> pieces_;
  List<ReadPeer, &ReadPeer::links> waiting_peers_;
  ReadList ended_;

  ReadPollerPool pollers_;
  RailHealth health_;
};

}  // namespace weft
