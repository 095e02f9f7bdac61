#include "dataplane/link/rdma/rail_health.h"

#include <algorithm>

#include "dataplane/base/text.h"

namespace weft {
namespace {

// A peer that is not ready usually is a moment later, so its path's first rest is short.
constexpr Duration kFirstRestWhenNotReady = std::chrono::microseconds(200);
// A path that keeps failing is still tried now and then, as it may have been repaired.
constexpr int kLongestRestFactor = 64;

}  // namespace

void RailHealth::Adopt(const std::shared_ptr<RdmaFabric>& fabric) {
  for (size_t i = 0; i < fabric->rail_count(); ++i) {
    ReadRail* const rail = fabric->read_rail(i);
    if (rail == nullptr) continue;
    if (rail->poller != nullptr) return;
    rail->poller = &pollers_.PollerOf(*rail->device);
  }
  std::erase_if(fabrics_, [](const auto& known) { return known.expired(); });
  fabrics_.push_back(fabric);
}

void RailHealth::StopBusyRails() {
  ForEachRail([this](ReadRail& rail) {
    if (rail.in_poller != 0) rail.keeper->Rebuild(pollers_.wake());
  });
}

void RailHealth::OnArrived(const ReadPiece& piece) {
  ReadPath& path = *piece.path;
  RailCounters& counters = piece.rail->device->counters();
  counters.reads.Add();
  counters.read_bytes.Add(piece.into.size());
  if (piece.path_epoch == path.epoch && piece.rail->state == ReadRail::State::kReady) {
    counters.down.Set(0);
    path.rest = Duration::zero();
    if (std::exchange(path.down_since, 0) != 0) Report(RailEvent::Kind::kPathUp, piece, {});
  }
}

RailHealth::Remedy RailHealth::OnFailed(Instant now, const ReadPiece& piece) {
  ReadRail& rail = *piece.rail;
  const DeviceInfo& device = rail.device->info();
  ReadPeer& peer = *piece.read->request.peer;
  const auto cause = [&] {
    return Explain(device, piece.error, &peer.rails[piece.path->remote_rail].gid);
  };
  const bool is_news = piece.path_epoch == piece.path->epoch;
  CountError(*rail.device, piece.error);

  switch (Classify(device.kind, piece.error)) {
    case WorkFault::kQueuePairFailed:
      if (rail.state == ReadRail::State::kReady) FailRail(rail, cause());
      return Remedy::kRepeatAfterRebuild;
    case WorkFault::kPeerNotReady:
      // It gets about as long to become ready as a failed path rests.
      if (is_news && piece.path->rest < options_.path_rest / 2) {
        Rest(now, *piece.path, kFirstRestWhenNotReady);
        return Remedy::kRepeat;
      }
      [[fallthrough]];
    case WorkFault::kPathLost:
      if (is_news) TakePathDown(now, piece, cause());
      return Remedy::kRepeat;
    case WorkFault::kBadRemoteKey:
      return Remedy::kFailOnKey;
    case WorkFault::kLocalBug:
      if (rail.state == ReadRail::State::kReady) rail.keeper->Check(pollers_.wake());
      if (piece.read->error == ErrorCode::kOk) {
        Report(RailEvent::Kind::kReadRefused, piece, cause());
      }
      return Remedy::kFailOnOurDevice;
    case WorkFault::kPeerBroken:
      break;
  }
  if (std::exchange(peer.failed, true)) return Remedy::kDiscard;
  Report(RailEvent::Kind::kPeerFailed, piece, cause());
  return Remedy::kFailPeer;
}

void RailHealth::OnAbandoned(Instant now, ReadPiece& piece) {
  ReadRail& rail = *piece.rail;
  const std::string& name = rail.device->info().name;
  if (rail.state == ReadRail::State::kReady) {
    FailRail(rail, {ErrorCode::kInternal, Concat(name, " refused to post or to poll for reads")});
  }
  if (rail.stalled && piece.path_epoch == piece.path->epoch) {
    TakePathDown(now, piece,
                 {ErrorCode::kPeerUnreachable,
                  Concat(name, ": a read from the peer neither arrived nor failed")});
  }
  rail.abandoned.PushBack(piece);
}

void RailHealth::Rest(Instant now, ReadPath& path, Duration at_least) const {
  ++path.epoch;
  path.rest = std::max(at_least, std::min(2 * path.rest, kLongestRestFactor * options_.path_rest));
  path.rests_until = After(now, path.rest);
}

void RailHealth::TakePathDown(Instant now, const ReadPiece& piece, Status cause) {
  ReadPath& path = *piece.path;
  Rest(now, path, options_.path_rest);
  piece.rail->device->counters().down.Set(1);
  if (std::exchange(path.down_since, ++piece.read->request.peer->path_failures) == 0) {
    Report(RailEvent::Kind::kPathDown, piece, std::move(cause));
  }
}

void RailHealth::FailRail(ReadRail& rail, Status cause) {
  rail.state = ReadRail::State::kDraining;
  rail.poller->GiveUp(rail);
  rail.device->counters().down.Set(1);
  Report(RailEvent::Kind::kRailFailed, rail, std::move(cause));
}

void RailHealth::RebuildIfDrained(ReadRail& rail) {
  if (rail.state != ReadRail::State::kDraining || rail.in_poller != 0) return;
  rail.state = ReadRail::State::kRebuilding;
  rail.keeper->Rebuild(pollers_.wake());
}

void RailHealth::Check(const std::shared_ptr<RdmaFabric>& fabric) {
  if (!fabric->can_read()) return;
  Adopt(fabric);
  for (size_t i = 0; i < fabric->rail_count(); ++i) {
    ReadRail* const rail = fabric->read_rail(i);
    if (rail != nullptr && rail->state == ReadRail::State::kReady)
      rail->keeper->Check(pollers_.wake());
  }
}

Instant RailHealth::Tend(Instant now, ReadPieceList& released) {
  Instant due = kNever;
  ForEachRail([&](ReadRail& rail) {
    if (rail.keeper->has_news()) HearFromKeeper(rail, released);
    if (rail.state == ReadRail::State::kReady && rail.in_poller != 0) {
      due = std::min(due, WatchForStall(now, rail));
    }
    RebuildIfDrained(rail);
  });
  return due;
}

Instant RailHealth::WatchForStall(Instant now, ReadRail& rail) {
  const Instant limit = After(rail.last_progress, options_.stall_timeout);
  if (limit > now) return limit;
  rail.stalled = true;
  FailRail(rail, {ErrorCode::kTimedOut,
                  Concat(rail.device->info().name, " has stopped completing reads")});
  return kNever;
}

void RailHealth::HearFromKeeper(ReadRail& rail, ReadPieceList& released) {
  const QueuePairKeeper::News news = rail.keeper->TakeNews();
  if (news.found_broken && rail.state == ReadRail::State::kReady) {
    FailRail(rail, {ErrorCode::kInternal,
                    Concat("the queue pair for reads on ", rail.device->info().name, " stopped")});
  }
  while (news.stopped && !rail.abandoned.empty()) {
    ReadPiece& piece = *rail.abandoned.first();
    rail.abandoned.Remove(piece);
    released.PushBack(piece);
  }
  if (news.rebuild_failed) rail.state = ReadRail::State::kLost;
  if (news.rebuilt) {
    rail.state = ReadRail::State::kReady;
    rail.stalled = false;
    rail.give_up.store(false, std::memory_order_relaxed);
    rail.device->counters().rebuilds.Add();
    rail.device->counters().down.Set(0);
    Report(RailEvent::Kind::kRailRebuilt, rail, {});
  }
}

void RailHealth::Report(RailEvent::Kind kind, const ReadPiece& piece, Status cause) {
  Report(kind, *piece.rail, std::move(cause));
  events_.back().event.peer = piece.read->request.peer.get();
  events_.back().subject = piece.read->request.peer;
}

void RailHealth::Report(RailEvent::Kind kind, const ReadRail& rail, Status cause) {
  PendingEvent& pending = events_.emplace_back();
  pending.event.kind = kind;
  pending.event.fabric = rail.fabric;
  pending.event.rail = rail.index;
  pending.event.cause = std::move(cause);
  pending.subject = rail.fabric->shared_from_this();
}

}  // namespace weft
