// Decides which rails and paths are fit to carry reads. It judges each piece that comes back, rests
// the paths that fail, and has failed queue pairs rebuilt. The reads themselves are its caller's.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "dataplane/link/rdma/read_peer.h"
#include "dataplane/link/rdma/read_poller_pool.h"

namespace weft {

class RailHealth {
 public:
  // What the caller is to do about a piece that has failed.
  enum class Remedy : uint8_t {
    kRepeat,              // Another path, or the same one later, may carry it.
    kRepeatAfterRebuild,  // Its queue pair failed, and the piece itself may be the cause.
    kFailOnKey,           // The source refused the read's key or range.
    kFailOnOurDevice,     // Our own device refused the read.
    kFailPeer,            // No read from this peer can work any more.
    kDiscard,             // Its peer's reads have all failed already.
  };

  struct PendingEvent {
    RailEvent event;
    std::shared_ptr<const void> subject;  // It keeps alive what the event points to.
  };

  // Both must outlive it.
  RailHealth(const RdmaReaderOptions& options, const ReadPollerPool& pollers)
      : options_(options), pollers_(pollers) {}

  // Gives each of the fabric's rails a poller, unless they have one, and looks after them.
  void Adopt(const std::shared_ptr<RdmaFabric>& fabric);
  // Asks the devices whether the fabric's queue pairs still work.
  void Check(const std::shared_ptr<RdmaFabric>& fabric);
  // Stops the queue pairs that still have pieces, once the pollers have gone.
  void StopBusyRails();

  // Each piece that a poller returns goes to one of these three, and its rail to RebuildIfDrained.
  void OnArrived(const ReadPiece& piece);
  Remedy OnFailed(Instant now, const ReadPiece& piece);
  // It keeps the piece until no device can write it any more, and Tend gives it back.
  void OnAbandoned(Instant now, ReadPiece& piece);
  void RebuildIfDrained(ReadRail& rail);

  // Takes the news of rebuilds and looks for stalls. It adds the abandoned pieces that are now safe
  // to `released`, and returns when it is next due.
  Instant Tend(Instant now, ReadPieceList& released);

  bool has_events() const { return !events_.empty(); }
  std::vector<PendingEvent> TakeEvents() { return std::exchange(events_, {}); }

 private:
  void Rest(Instant now, ReadPath& path, Duration at_least) const;
  void TakePathDown(Instant now, const ReadPiece& piece, Status cause);
  void FailRail(ReadRail& rail, Status cause);
  // Returns when to look again.
  Instant WatchForStall(Instant now, ReadRail& rail);
  void HearFromKeeper(ReadRail& rail, ReadPieceList& released);
  void Report(RailEvent::Kind kind, const ReadPiece& piece, Status cause);
  void Report(RailEvent::Kind kind, const ReadRail& rail, Status cause);

  template <typename Visit>
  void ForEachRail(Visit visit) {
    for (const auto& known : fabrics_) {
      const std::shared_ptr<RdmaFabric> fabric = known.lock();
      for (size_t i = 0; fabric != nullptr && i < fabric->rail_count(); ++i) {
        if (ReadRail* rail = fabric->read_rail(i)) visit(*rail);
      }
    }
  }

  const RdmaReaderOptions& options_;
  const ReadPollerPool& pollers_;
  std::vector<std::weak_ptr<RdmaFabric>> fabrics_;
  std::vector<PendingEvent> events_;  // The reader takes them in each poll, which bounds them.
};

}  // namespace weft
