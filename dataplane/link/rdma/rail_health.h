// Decides which rails and paths are fit to carry reads. It judges each piece that comes back, rests
// the paths that fail, and has failed queue pairs rebuilt. The reads themselves are its caller's.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "dataplane/link/rdma/read_peer.h"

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

  // `options` must outlive it. Background jobs notify `wake` when Tend has news to take.
  RailHealth(const RdmaReaderOptions& options, std::shared_ptr<WakeSet> wake)
      : options_(options), wake_(std::move(wake)) {}

  // Looks after these rails from now on.
  void Adopt(const std::shared_ptr<ReadRails>& rails);
  // Stops the queue pairs that still have pieces.
  void StopBusyRails();

  // Each piece that completes goes to one of these two, once it has left its rail's list.
  void OnArrived(const ReadPiece& piece) {
    if (piece.path->rest != Duration::zero()) [[unlikely]] {
      OnArrivedAfterSetback(piece);
    }
  }
  Remedy OnFailed(Instant now, const ReadPiece& piece, WorkError error);
  // Has the queue pair rebuilt, and keeps its pieces until no device can write them any more.
  void FailRail(ReadRail& rail, Status cause);

  // Takes the news of rebuilds and looks for stalls. It adds the abandoned pieces that are now safe
  // to `released`, and returns when it is next due.
  Instant Tend(Instant now, ReadPieceList& released);

  bool has_events() const { return !events_.empty(); }
  std::vector<PendingEvent> TakeEvents() { return std::exchange(events_, {}); }

 private:
  void OnArrivedAfterSetback(const ReadPiece& piece);
  void Rest(Instant now, ReadPath& path, Duration at_least) const;
  void TakePathDown(Instant now, const ReadPiece& piece, Status cause);
  // Returns when to look again.
  Instant WatchForStall(Instant now, ReadRail& rail);
  void HearFromKeeper(ReadRail& rail, ReadPieceList& released);
  void Report(RailEvent::Kind kind, const ReadPiece& piece, Status cause);
  void Report(RailEvent::Kind kind, const ReadRail& rail, Status cause);

  template <typename Visit>
  void ForEachRail(Visit visit) {
    for (const auto& known : adopted_) {
      const std::shared_ptr<ReadRails> rails = known.lock();
      for (size_t i = 0; rails != nullptr && i < rails->fabric()->rail_count(); ++i) {
        if (ReadRail* rail = rails->at(i)) visit(*rail);
      }
    }
  }

  const RdmaReaderOptions& options_;
  const std::shared_ptr<WakeSet> wake_;
  std::vector<std::weak_ptr<ReadRails>> adopted_;
  std::vector<PendingEvent> events_;  // The reader takes them in each poll, which bounds them.
};

}  // namespace weft
