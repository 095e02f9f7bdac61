#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "dataplane/base/pool.h"
#include "dataplane/link/rdma/read_peer.h"
#include "dataplane/link/rdma/read_poller.h"

namespace weft {

// The home poller's half of reading: it cuts reads, chooses paths and deals with failures.
class StripingReader final : public RdmaReader {
 public:
  StripingReader(const RdmaReaderOptions& options, ReadHandler& handler)
      : options_(options), handler_(handler) {}
  ~StripingReader() override;

  Status StartLanes(RdmaDevices devices);

  Result<ReadId> Start(ReadRequest request) override;
  void Cancel(ReadId id) override;
  bool UpdatePeer(ReadPeer& peer, std::span<const RailAddress> peer_rails) override;
  void CheckRails(const std::shared_ptr<RdmaFabric>& fabric) override;
  uint32_t Poll(Instant now) override;
  bool PrepareToSleep() override;
  int wait_descriptor() const override { return home_.wake->descriptor(); }
  std::vector<ReadPollerLoad> poller_loads() const override;

 private:
  struct PendingEvent {
    RailEvent event;
    std::shared_ptr<const void> subject;  // Keeps what the event points to.
  };

  // striping_reader.cc
  void Adopt(const std::shared_ptr<RdmaFabric>& fabric);
  uint32_t Schedule();
  bool IssueNext(ReadPeer& peer);
  ReadPiece& Cut(Read& read);
  void Issue(ReadPiece& piece, ReadPath& path);
  void OnFinished(ReadPiece& piece);
  void OnArrived(ReadPiece& piece);
  void Repeat(ReadPiece& piece);
  void Discard(ReadPiece& piece);
  void Fail(Read& read, ErrorCode error);
  void EndIfSettled(Read& read);
  uint32_t Deliver();

  // striping_recovery.cc
  void OnFailed(ReadPiece& piece);
  void OnAbandoned(ReadPiece& piece);
  void Rest(ReadPath& path, Duration at_least);
  void TakePathDown(ReadPiece& piece, Status cause);
  void FailPeer(ReadPiece& piece, Status cause);
  void FailRail(ReadRail& rail, Status cause);
  void RebuildIfDrained(ReadRail& rail);
  void RepeatAfterRebuild(ReadPiece& piece);
  void TendRails();
  void WatchForStall(ReadRail& rail);
  void HearFromKeeper(ReadRail& rail);
  void Report(RailEvent::Kind kind, const ReadPiece& piece, Status cause);
  void Report(RailEvent::Kind kind, const ReadRail& rail, Status cause);

  // `visit` must not adopt a fabric.
  template <typename Visit>
  void ForEachRail(Visit visit) {
    for (const auto& known : fabrics_) {
      const std::shared_ptr<RdmaFabric> fabric = known.lock();
      for (size_t i = 0; fabric != nullptr && i < fabric->rail_count(); ++i) {
        if (ReadRail* rail = fabric->read_rail(i)) visit(*rail);
      }
    }
  }

  const RdmaReaderOptions options_;
  ReadHandler& handler_;
  Instant now_;
  Instant next_timer_ = kNever;  // For the end of a path's rest, or a look for stalls.
  bool may_issue_ = false;

  Pool<Read> reads_;
  Pool<ReadPiece> pieces_;
  List<ReadPeer, &ReadPeer::links> waiting_peers_;
  ReadList ended_;
  std::vector<PendingEvent> events_;  // Emptied by each Poll().
  std::vector<std::weak_ptr<RdmaFabric>> fabrics_;

  Sleeper home_;
  std::vector<std::unique_ptr<ReadPoller>> lanes_;
  ReadPoller* own_lane_ = nullptr;  // If there is only one poller.
  std::unordered_map<const RdmaDevice*, ReadPoller*> lane_of_;
};

}  // namespace weft
