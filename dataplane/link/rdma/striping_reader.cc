#include "dataplane/link/rdma/striping_reader.h"

#include <algorithm>
#include <utility>

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"

namespace weft {
namespace {

// A piece that has seen this many queue pairs fail may be what makes them fail.
constexpr uint32_t kMaxRebuildsPerPiece = 8;

}  // namespace

Result<std::unique_ptr<RdmaReader>> RdmaReader::Create(const RdmaDevices& devices,
                                                       const RdmaReaderOptions& options,
                                                       ReadHandler& handler) {
  if (options.pollers == 0 || options.piece_size == 0 || options.pieces_per_rail == 0 ||
      options.path_rest <= Duration::zero() || options.stall_timeout <= Duration::zero()) {
    return Status(ErrorCode::kInvalidArgument,
                  "the RDMA reader's numbers of pollers and pieces, its piece size and its times "
                  "must all be above 0");
  }
  auto reader = std::make_unique<StripingReader>(options, handler);
  WEFT_RETURN_IF_ERROR(reader->StartPollers(devices));
  return std::unique_ptr<RdmaReader>(std::move(reader));
}

StripingReader::~StripingReader() {
  pollers_.Stop();
  if (reads_.in_use() == 0) return;
  health_.StopBusyRails();
  AwaitRdmaCleanup();
}

Result<ReadId> StripingReader::Start(ReadRequest request) {
  if (request.peer == nullptr || request.destination == nullptr ||
      !request.destination->access().read_into ||
      !request.peer->fabric->Owns(*request.destination)) {
    return Status(ErrorCode::kInvalidArgument,
                  "a read needs a peer, and a destination registered for reads in its fabric");
  }
  if (!RangeFits(request.destination_offset, request.source.length,
                 request.destination->memory().size())) {
    return Status(ErrorCode::kOutOfRange, "the read does not fit its destination");
  }
  if (reads_.in_use() == kMaxReads) {
    return Status(ErrorCode::kTryAgain, Concat(kMaxReads, " reads are in progress"));
  }
  ReadPeer& peer = *request.peer;
  health_.Adopt(peer.fabric);
  Read& read = reads_.Acquire();
  read = {.id = read.id, .request = std::move(request), .started_at = peer.path_failures};
  if (peer.failed) read.error = ErrorCode::kProtocolError;
  EndIfSettled(read);
  if (!read.ended) {
    peer.uncut.PushBack(read);
    waiting_peers_.Include(peer);
    may_issue_ = true;
  }
  return read.id;
}

void StripingReader::Cancel(ReadId id) {
  if (Read* read = reads_.Find(id)) Fail(*read, ErrorCode::kCancelled);
}

bool StripingReader::UpdatePeer(ReadPeer& peer, std::span<const RailAddress> peer_rails) {
  may_issue_ = true;
  return peer.Update(peer_rails);
}

uint32_t StripingReader::Poll(Instant now) {
  if (reads_.in_use() == 0 && !pollers_.wake()->has_notice()) return 0;
  now_ = now;
  uint32_t work = pollers_.Collect([this](ReadPiece& piece) { OnFinished(piece); });
  if (pollers_.wake()->TakeNotice() || next_timer_ <= now) TendRails();
  if (std::exchange(may_issue_, false)) work += Schedule();
  return work + Deliver();
}

bool StripingReader::PrepareToSleep() {
  pollers_.wake()->Clear();
  if (reads_.in_use() == 0) {
    pollers_.wake()->SetTimer(kNever);
    return !pollers_.wake()->has_notice();
  }
  return pollers_.PrepareToSleep(next_timer_) && !may_issue_ && ended_.empty() &&
         !pollers_.wake()->has_notice();
}

void StripingReader::TendRails() {
  ReadPieceList released;
  next_timer_ = health_.Tend(now_, released);
  may_issue_ = true;  // Scheduling also sets the timer again for the paths that still rest.
  while (ReadPiece* piece = released.first()) {
    released.PopFront();
    RepeatAfterRebuild(*piece);
  }
}

// Issues one piece for each peer in turn. A peer that is served goes to the back.
uint32_t StripingReader::Schedule() {
  uint32_t work = 0;
  for (ReadPeer* next = waiting_peers_.first(); next != nullptr;) {
    ReadPeer& peer = *std::exchange(next, waiting_peers_.Next(*next));
    if (!IssueNext(peer)) continue;
    ++work;
    waiting_peers_.Exclude(peer);
    if (peer.uncut.empty() && peer.to_repeat.empty()) continue;
    waiting_peers_.PushBack(peer);
    if (next == nullptr) next = &peer;
  }
  if (work == 0) return 0;
  next_timer_ = std::min(next_timer_, After(now_, options_.stall_timeout));
  pollers_.Publish();
  return work;
}

// Issues a piece, or fails a read that no path will carry. False if the peer has to wait.
bool StripingReader::IssueNext(ReadPeer& peer) {
  ReadPiece* const repeated = peer.to_repeat.first();
  if (repeated == nullptr && pieces_.in_use() == kMaxPieces) return false;
  Read& read = repeated != nullptr ? *repeated->read : *peer.uncut.first();
  ReadPath* const path =
      peer.NextPath(read, options_.pieces_per_rail, options_.piece_size, now_, next_timer_);
  if (path == nullptr) {
    if (peer.HasHope(read, now_)) return false;
    Fail(read, ErrorCode::kPeerUnreachable);
    return true;
  }
  if (repeated != nullptr) peer.to_repeat.Remove(*repeated);
  Issue(repeated != nullptr ? *repeated : Cut(read), *path);
  return true;
}

// A peer's reads take turns, so that a small one does not wait for all of a large one.
ReadPiece& StripingReader::Cut(Read& read) {
  const ReadRequest& request = read.request;
  ReadPeer& peer = *request.peer;
  const uint64_t at = request.destination_offset + read.cut;
  const auto size = std::min<uint64_t>({request.source.length - read.cut, options_.piece_size,
                                        peer.max_read_size, request.destination->BytesToSplit(at)});
  ReadPiece& piece = pieces_.Acquire();
  piece = {.id = piece.id,
           .read = &read,
           .offset = read.cut,
           .remote_address = request.source.address + read.cut,
           .into = request.destination->memory().subspan(at, size)};
  ++read.pieces;
  read.cut += size;
  peer.uncut.Remove(read);
  if (read.cut != request.source.length) peer.uncut.PushBack(read);
  return piece;
}

void StripingReader::Issue(ReadPiece& piece, ReadPath& path) {
  const ReadRequest& request = piece.read->request;
  const RailAddress& remote = request.peer->rails[path.remote_rail];
  ReadRail& rail = *path.rail;
  piece.path = &path;
  piece.path_epoch = path.epoch;
  piece.rail = &rail;
  piece.from = {path.handle.get(), remote.queue_pair, remote.qkey};
  piece.remote_key = request.source.keys[path.remote_rail];
  piece.local_key =
      request.destination->LocalKey(rail.index, request.destination_offset + piece.offset);
  ++path.in_flight;
  path.bytes_in_flight += piece.into.size();
  if (rail.in_poller++ == 0) rail.last_progress = now_;
  rail.poller->Submit(piece);
}

void StripingReader::OnFinished(ReadPiece& piece) {
  ReadRail& rail = *piece.rail;
  --rail.in_poller;
  --piece.path->in_flight;
  piece.path->bytes_in_flight -= piece.into.size();
  rail.last_progress = now_;
  may_issue_ = true;
  switch (piece.outcome) {
    case ReadPiece::Outcome::kArrived:
      OnArrived(piece);
      break;
    case ReadPiece::Outcome::kFailed:
      OnFailed(piece);
      break;
    case ReadPiece::Outcome::kAbandoned:
      health_.OnAbandoned(now_, piece);
      break;
  }
  health_.RebuildIfDrained(rail);
}

void StripingReader::OnArrived(ReadPiece& piece) {
  health_.OnArrived(piece);
  const Read& read = *piece.read;
  const uint64_t size = piece.into.size();
  Discard(piece);
  if (read.error == ErrorCode::kOk) handler_.OnReadProgress(read.request.cookie, size);
}

void StripingReader::OnFailed(ReadPiece& piece) {
  Read& read = *piece.read;
  switch (health_.OnFailed(now_, piece)) {
    case RailHealth::Remedy::kRepeat:
      return Repeat(piece);
    case RailHealth::Remedy::kRepeatAfterRebuild:
      return RepeatAfterRebuild(piece);
    case RailHealth::Remedy::kFailOnKey:
      Fail(read, ErrorCode::kInvalidKey);
      break;
    case RailHealth::Remedy::kFailOnOurDevice:
      Fail(read, ErrorCode::kInternal);
      break;
    case RailHealth::Remedy::kFailPeer:
      reads_.ForEach([&](Read& other) {
        if (other.request.peer == read.request.peer) Fail(other, ErrorCode::kProtocolError);
      });
      break;
    case RailHealth::Remedy::kDiscard:
      break;
  }
  Discard(piece);
}

void StripingReader::RepeatAfterRebuild(ReadPiece& piece) {
  if (++piece.rebuilds_met == kMaxRebuildsPerPiece) Fail(*piece.read, ErrorCode::kInternal);
  Repeat(piece);
}

void StripingReader::Repeat(ReadPiece& piece) {
  if (piece.read->error != ErrorCode::kOk) return Discard(piece);
  piece.rail->device->counters().reads_moved.Add();
  ReadPeer& peer = *piece.read->request.peer;
  peer.to_repeat.PushBack(piece);
  waiting_peers_.Include(peer);
  may_issue_ = true;
}

void StripingReader::Discard(ReadPiece& piece) {
  Read& read = *piece.read;
  pieces_.Release(piece);
  --read.pieces;
  EndIfSettled(read);
}

// The first error stands. Pieces that a device may be writing have to come back by themselves.
void StripingReader::Fail(Read& read, ErrorCode error) {
  if (read.ended || read.error != ErrorCode::kOk) return;
  read.error = error;
  ReadPeer& peer = *read.request.peer;
  peer.uncut.Exclude(read);
  for (ReadPiece* next = peer.to_repeat.first(); next != nullptr && read.pieces != 0;) {
    ReadPiece& piece = *std::exchange(next, ReadPieceList::Next(*next));
    if (piece.read != &read) continue;
    peer.to_repeat.Remove(piece);
    Discard(piece);
  }
  if (peer.uncut.empty() && peer.to_repeat.empty()) waiting_peers_.Exclude(peer);
  may_issue_ = true;
  EndIfSettled(read);
}

void StripingReader::EndIfSettled(Read& read) {
  if (read.ended || read.pieces != 0) return;
  if (read.error == ErrorCode::kOk && read.cut != read.request.source.length) return;
  read.ended = true;
  ended_.PushBack(read);
}

// Reads that the handler ends meanwhile wait for the next call, so that this one is bounded.
uint32_t StripingReader::Deliver() {
  uint32_t count = 0;
  if (health_.has_events()) {
    for (const RailHealth::PendingEvent& pending : health_.TakeEvents()) {
      handler_.OnRailEvent(pending.event);
      ++count;
    }
  }
  for (ReadList ended = std::exchange(ended_, {}); !ended.empty(); ++count) {
    Read& read = *ended.first();
    ended.Remove(read);
    const uint64_t cookie = read.request.cookie;
    const ErrorCode error = read.error;
    read.request.peer.reset();
    read.request.destination.reset();
    reads_.Release(read);
    handler_.OnReadDone(cookie, error);
  }
  return count;
}

}  // namespace weft
