// Reads when a piece, a path or a queue pair fails.
#include <algorithm>

#include "dataplane/base/text.h"
#include "dataplane/link/rdma/striping_reader.h"

namespace weft {
namespace {

constexpr Duration kFirstPause = std::chrono::microseconds(200);
constexpr int kLongestRestFactor = 64;
// A piece that has seen this many queue pairs fail may be what makes them fail.
constexpr uint32_t kMaxRebuildsPerPiece = 8;

}  // namespace

void StripingReader::OnFailed(ReadPiece& piece) {
  ReadRail& rail = *piece.rail;
  const DeviceInfo& device = rail.device->info();
  const ReadPeer& peer = *piece.read->request.peer;
  const auto cause = [&] {
    return Explain(device, piece.error, &peer.rails[piece.path->remote_rail].gid);
  };
  const bool is_news = piece.path_epoch == piece.path->epoch;
  CountError(*rail.device, piece.error);

  switch (Classify(device.kind, piece.error)) {
    case WorkFault::kQueuePairFailed:
      if (rail.state == ReadRail::State::kReady) FailRail(rail, cause());
      return RepeatAfterRebuild(piece);
    case WorkFault::kPeerNotReady:
      // It gets about as long to become ready as a failed path rests.
      if (is_news && piece.path->rest < options_.path_rest / 2) {
        Rest(*piece.path, kFirstPause);
        return Repeat(piece);
      }
      [[fallthrough]];
    case WorkFault::kPathLost:
      if (is_news) TakePathDown(piece, cause());
      return Repeat(piece);
    case WorkFault::kBadRemoteKey:
      Fail(*piece.read, ErrorCode::kInvalidKey);
      break;
    case WorkFault::kLocalBug:
      if (rail.state == ReadRail::State::kReady) rail.keeper->Check(home_.wake);
      if (piece.read->error == ErrorCode::kOk) {
        Report(RailEvent::Kind::kReadRefused, piece, cause());
      }
      Fail(*piece.read, ErrorCode::kInternal);
      break;
    case WorkFault::kPeerBroken:
      if (!peer.failed) FailPeer(piece, cause());
      break;
  }
  Discard(piece);
}

void StripingReader::OnAbandoned(ReadPiece& piece) {
  ReadRail& rail = *piece.rail;
  const std::string& name = rail.device->info().name;
  if (rail.state == ReadRail::State::kReady) {
    FailRail(rail, {ErrorCode::kInternal, Concat(name, " refused to post or to poll for reads")});
  }
  if (rail.stalled && piece.path_epoch == piece.path->epoch) {
    TakePathDown(piece, {ErrorCode::kPeerUnreachable,
                         Concat(name, ": a read from the peer neither arrived nor failed")});
  }
  rail.abandoned.PushBack(piece);
}

void StripingReader::Rest(ReadPath& path, Duration at_least) {
  ++path.epoch;
  path.rest = std::max(at_least, std::min(2 * path.rest, kLongestRestFactor * options_.path_rest));
  path.rests_until = After(now_, path.rest);
}

void StripingReader::TakePathDown(ReadPiece& piece, Status cause) {
  ReadPath& path = *piece.path;
  Rest(path, options_.path_rest);
  piece.rail->device->counters().down.Set(1);
  if (std::exchange(path.down_since, ++piece.read->request.peer->path_failures) == 0) {
    Report(RailEvent::Kind::kPathDown, piece, std::move(cause));
  }
}

void StripingReader::FailPeer(ReadPiece& piece, Status cause) {
  ReadPeer* const peer = piece.read->request.peer.get();
  peer->failed = true;
  Report(RailEvent::Kind::kPeerFailed, piece, std::move(cause));
  reads_.ForEach([&](Read& read) {
    if (read.request.peer.get() == peer) Fail(read, ErrorCode::kProtocolError);
  });
}

void StripingReader::FailRail(ReadRail& rail, Status cause) {
  rail.state = ReadRail::State::kDraining;
  rail.lane->GiveUp(rail);
  rail.device->counters().down.Set(1);
  Report(RailEvent::Kind::kRailFailed, rail, std::move(cause));
}

void StripingReader::RebuildIfDrained(ReadRail& rail) {
  if (rail.state != ReadRail::State::kDraining || rail.in_lane != 0) return;
  rail.state = ReadRail::State::kRebuilding;
  rail.keeper->Rebuild(home_.wake);
}

void StripingReader::RepeatAfterRebuild(ReadPiece& piece) {
  if (++piece.rebuilds_met == kMaxRebuildsPerPiece) Fail(*piece.read, ErrorCode::kInternal);
  Repeat(piece);
}

void StripingReader::CheckRails(const std::shared_ptr<RdmaFabric>& fabric) {
  if (!fabric->can_read()) return;
  Adopt(fabric);
  for (size_t i = 0; i < fabric->rail_count(); ++i) {
    ReadRail* const rail = fabric->read_rail(i);
    if (rail != nullptr && rail->state == ReadRail::State::kReady) rail->keeper->Check(home_.wake);
  }
}

void StripingReader::TendRails() {
  next_timer_ = kNever;
  may_issue_ = true;  // Which also sets the timer again for paths that still rest.
  ForEachRail([this](ReadRail& rail) {
    if (rail.keeper->has_news()) HearFromKeeper(rail);
    if (rail.state == ReadRail::State::kReady && rail.in_lane != 0) WatchForStall(rail);
    RebuildIfDrained(rail);
  });
}

void StripingReader::WatchForStall(ReadRail& rail) {
  if (const Instant limit = After(rail.last_progress, options_.stall_timeout); limit > now_) {
    next_timer_ = std::min(next_timer_, limit);
    return;
  }
  rail.stalled = true;
  FailRail(rail, {ErrorCode::kTimedOut,
                  Concat(rail.device->info().name, " has stopped completing reads")});
}

void StripingReader::HearFromKeeper(ReadRail& rail) {
  const QueuePairKeeper::News news = rail.keeper->TakeNews();
  if (news.found_broken && rail.state == ReadRail::State::kReady) {
    FailRail(rail, {ErrorCode::kInternal,
                    Concat("the queue pair for reads on ", rail.device->info().name, " stopped")});
  }
  while (news.stopped && !rail.abandoned.empty()) {
    ReadPiece& piece = *rail.abandoned.first();
    rail.abandoned.Remove(piece);
    RepeatAfterRebuild(piece);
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

void StripingReader::Report(RailEvent::Kind kind, const ReadPiece& piece, Status cause) {
  Report(kind, *piece.rail, std::move(cause));
  events_.back().event.peer = piece.read->request.peer.get();
  events_.back().subject = piece.read->request.peer;
}

void StripingReader::Report(RailEvent::Kind kind, const ReadRail& rail, Status cause) {
  PendingEvent& pending = events_.emplace_back();
  pending.event.kind = kind;
  pending.event.fabric = rail.fabric;
  pending.event.rail = rail.index;
  pending.event.cause = std::move(cause);
  pending.subject = rail.fabric->shared_from_this();
}

}  // namespace weft
