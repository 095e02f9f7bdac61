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

void RailHealth::Adopt(const std::shared_ptr<ReadRails>& rails) {
  if (std::exchange(rails->adopted, true)) return;
  std::erase_if(adopted_, [](const auto& known) { return known.expired(); });
  adopted_.push_back(rails);
}

void RailHealth::StopBusyRails() {
  ForEachRail([this](ReadRail& rail) {
    if (rail.in_flight != 0) rail.keeper->Rebuild(wake_);
  });
}

void RailHealth::OnArrivedAfterSetback(const ReadPiece& piece) {
  ReadPath& path = *piece.path;
  if (piece.path_epoch != path.epoch) return;
  path.rest = Duration::zero();
  if (std::exchange(path.down_since, 0) == 0) return;
  piece.read->request.peer->Review();
  if (!path.spare) Report(RailEvent::Kind::kPathUp, piece, {});
}

RailHealth::Remedy RailHealth::OnFailed(Instant now, const ReadPiece& piece, WorkError error) {
  ReadRail& rail = *piece.rail;
  const DeviceInfo& device = rail.device->info();
  ReadPeer& peer = *piece.read->request.peer;
  const auto cause = [&] {
    return Explain(device, error, &peer.rails[piece.path->rails.theirs].gid);
  };
  const bool is_news = piece.path_epoch == piece.path->epoch;
  CountError(*rail.device, error);

  switch (Classify(device.kind, error)) {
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
      if (rail.state == ReadRail::State::kReady) rail.keeper->Check(wake_);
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

void RailHealth::Rest(Instant now, ReadPath& path, Duration at_least) const {
  ++path.epoch;
  path.rest = std::max(at_least, std::min(2 * path.rest, kLongestRestFactor * options_.path_rest));
  path.rests_until = After(now, path.rest);
}

void RailHealth::TakePathDown(Instant now, const ReadPiece& piece, Status cause) {
  ReadPath& path = *piece.path;
  Rest(now, path, options_.path_rest);
  ReadPeer& peer = *piece.read->request.peer;
  if (std::exchange(path.down_since, ++peer.path_failures) != 0) return;
  peer.Review();
  // One of the two spares of a path that is down goes through its dead end too, which is no news.
  if (path.spare) return;
  piece.rail->device->counters().down.Set(1);
  Report(RailEvent::Kind::kPathDown, piece, std::move(cause));
}

void RailHealth::FailRail(ReadRail& rail, Status cause) {
  while (ReadPiece* piece = rail.posted.first()) {
    rail.posted.PopFront();
    --piece->path->in_flight;
    piece->path->bytes_in_flight -= piece->size;
    rail.abandoned.PushBack(*piece);
  }
  rail.in_flight = 0;
  rail.state = ReadRail::State::kRebuilding;
  rail.keeper->Rebuild(wake_);
  rail.device->counters().down.Set(1);
  Report(RailEvent::Kind::kRailFailed, rail, std::move(cause));
}

Instant RailHealth::Tend(Instant now, ReadPieceList& released) {
  Instant due = kNever;
  ForEachRail([&](ReadRail& rail) {
    if (rail.keeper->has_news()) HearFromKeeper(rail, released);
    if (rail.in_flight != 0) due = std::min(due, WatchForStall(now, rail));
  });
  return due;
}

Instant RailHealth::WatchForStall(Instant now, ReadRail& rail) {
  const Instant limit = After(rail.last_progress, options_.stall_timeout);
  if (limit > now) return limit;
  const std::string& name = rail.device->info().name;
  for (ReadPiece* piece = rail.posted.first(); piece != nullptr; piece = rail.posted.Next(*piece)) {
    if (piece->path_epoch != piece->path->epoch) continue;
    TakePathDown(now, *piece,
                 {ErrorCode::kPeerUnreachable,
                  Concat(name, ": a read from the peer neither arrived nor failed")});
  }
  FailRail(rail, {ErrorCode::kTimedOut, Concat(name, " has stopped completing reads")});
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
    rail.device->counters().rebuilds.Add();
    rail.device->counters().down.Set(0);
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
