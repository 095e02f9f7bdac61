#include "dataplane/link/rdma/striping_reader.h"

#include <algorithm>
#include <utility>

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"

namespace weft {
namespace {

// A piece that has seen this many queue pairs fail may be what makes them fail.
constexpr uint32_t kMaxRebuildsPerPiece = 8;
// Then the next read of that peer has its turn, and the next peer.
constexpr uint32_t kPiecesPerTurn = 64;
// A read of this many pieces is worth the devices of other shards.
constexpr uint64_t kPiecesWorthBorrowing = 8;
constexpr size_t kCompletionsPerPoll = 64;
// A read's completion queue has no interrupts, as libfabric's have none. A shard that waits for one
// looks this often.
constexpr Duration kReadPollInterval = std::chrono::microseconds(50);

}  // namespace

Result<std::unique_ptr<RdmaReader>> RdmaReader::Create(const RdmaReaderOptions& options,
                                                       ReadHandler& handler) {
  if (options.piece_size == 0 || options.pieces_per_rail == 0 ||
      options.path_rest <= Duration::zero() || options.stall_timeout <= Duration::zero()) {
    return Status(ErrorCode::kInvalidArgument,
                  "the RDMA reader's number of pieces, its piece size and its times must all be "
                  "above 0");
  }
  WEFT_ASSIGN_OR_RETURN(std::shared_ptr<WakeSet> wake, WakeSet::Create());
  return std::unique_ptr<RdmaReader>(new StripingReader(options, std::move(wake), handler));
}

StripingReader::~StripingReader() {
  if (reads_.in_use() == 0) return;
  health_.StopBusyRails();
  AwaitRdmaCleanup();
}

Result<ReadId> StripingReader::Start(ReadRequest request) {
  if (reads_.in_use() == kMaxReads) {
    return Status(ErrorCode::kTryAgain, Concat(kMaxReads, " reads are in progress"));
  }
  ReadPeer& peer = *request.peer;
  health_.Adopt(peer.ours);
  const ReadSegment* const first = request.segments.data();
  if (!request.segments.empty() &&
      request.segments.size() * first->length >= kPiecesWorthBorrowing * options_.piece_size) {
    peer.ours->Widen();
  }
  Read& read = reads_.Acquire();
  read = {.id = read.id,
          .request = std::move(request),
          .next = first,
          .started_at = peer.path_failures};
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

uint32_t StripingReader::Poll(Instant now) {
  if (reads_.in_use() == 0 && !wake_->has_notice()) return 0;
  now_ = now;
  uint32_t work = Collect();
  if (wake_->TakeNotice() || next_timer_ <= now) TendRails();
  if (std::exchange(may_issue_, false)) work += Schedule();
  return work + Deliver();
}

bool StripingReader::PrepareToSleep() {
  wake_->Clear();
  const bool idle = reads_.in_use() == 0;
  const Instant next_look = busy_rails_.empty() ? kNever : Now() + kReadPollInterval;
  wake_->SetTimer(idle ? kNever : std::min(next_timer_, next_look));
  return (idle || (!may_issue_ && ended_.empty())) && !wake_->has_notice();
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

// Gives each peer a turn, and one that has used it another at the back.
uint32_t StripingReader::Schedule() {
  uint32_t work = 0;
  for (ReadPeer* next = waiting_peers_.first(); next != nullptr;) {
    ReadPeer& peer = *std::exchange(next, waiting_peers_.Next(*next));
    const uint32_t done = Serve(peer);
    if (done == 0) continue;
    work += done;
    waiting_peers_.Exclude(peer);
    if (peer.uncut.empty() && peer.to_repeat.empty()) continue;
    waiting_peers_.PushBack(peer);
    if (next == nullptr) next = &peer;
  }
  if (work == 0) return 0;
  next_timer_ = std::min(next_timer_, After(now_, options_.stall_timeout));
  for (ReadRail* rail = busy_rails_.first(); rail != nullptr; rail = busy_rails_.Next(*rail)) {
    if (rail->in_flight == 0 || rail->keeper->get()->Flush() == 0) continue;
    health_.FailRail(
        *rail, {ErrorCode::kInternal, Concat(rail->device->info().name, " refused to post reads")});
  }
  return work;
}

uint32_t StripingReader::Serve(ReadPeer& peer) {
  ReadPiece* const repeated = peer.to_repeat.first();
  Read& read = repeated != nullptr ? *repeated->read : *peer.uncut.first();
  uint32_t issued = 0;
  for (uint64_t bytes = 0; issued < kPiecesPerTurn && bytes < options_.piece_size; ++issued) {
    if (repeated == nullptr && (read.is_cut() || pieces_.in_use() == kMaxPiecesInFlight)) break;
    const ReadSegment& segment = repeated != nullptr ? *repeated->segment : *read.next;
    ReadPath* const path = peer.NextPath(segment, options_, now_, next_timer_);
    if (path == nullptr) {
      if (peer.HasHope(read, segment, now_)) break;
      Fail(read, ErrorCode::kPeerUnreachable);
      return issued + 1;
    }
    if (repeated != nullptr) {
      peer.to_repeat.Remove(*repeated);
      Issue(*repeated, *path);
      return 1;
    }
    ReadPiece& piece = Cut(read);
    Issue(piece, *path);
    bytes += piece.size;
  }
  if (issued == 0) return 0;
  // A peer's reads take turns, so that a small one does not wait for all of a large one.
  peer.uncut.Remove(read);
  if (!read.is_cut()) peer.uncut.PushBack(read);
  return issued;
}

inline ReadPiece& StripingReader::Cut(Read& read) {
  const ReadSegment& segment = *read.next;
  ReadPiece& piece = pieces_.Acquire();
  piece.read = &read;
  piece.segment = &segment;
  piece.offset = read.cut;
  piece.size = std::min<uint64_t>(segment.length - read.cut,
                                  std::min(options_.piece_size, read.request.peer->max_read_size));
  piece.rebuilds_met = 0;
  ++read.pieces;
  read.cut += piece.size;
  if (read.cut == segment.length) {
    ++read.next;
    read.cut = 0;
  }
  return piece;
}

inline void StripingReader::Issue(ReadPiece& piece, ReadPath& path) {
  const ReadPeer& peer = *piece.read->request.peer;
  const ReadSegment& segment = *piece.segment;
  const RailAddress& remote = peer.rails[path.rails.theirs];
  ReadRail& rail = *peer.ours->at(path.rails.ours);
  piece.path = &path;
  piece.path_epoch = path.epoch;
  piece.rail = &rail;
  ++path.in_flight;
  path.bytes_in_flight += piece.size;
  if (rail.in_flight++ == 0) {
    rail.last_progress = now_;
    busy_rails_.Include(rail);
  }
  rail.posted.PushBack(piece);
  rail.keeper->get()->AddRead(
      reinterpret_cast<uintptr_t>(&piece), {path.handle.get(), remote.queue_pair, remote.qkey},
      segment.address + piece.offset, segment.source->keys[path.rails.theirs],
      {segment.into + piece.offset, piece.size},
      segment.destination->LocalKey(rail.index, segment.into));
}

uint32_t StripingReader::Collect() {
  uint32_t work = 0;
  for (ReadRail* next = busy_rails_.first(); next != nullptr;) {
    ReadRail& rail = *std::exchange(next, busy_rails_.Next(*next));
    if (rail.in_flight != 0) work += Collect(rail);
    if (rail.in_flight == 0) busy_rails_.Remove(rail);
  }
  may_issue_ |= work != 0;
  return work;
}

uint32_t StripingReader::Collect(ReadRail& rail) {
  if (!rail.borrowed) rail.device->NoteBusy(now_);
  ibv_wc completions[kCompletionsPerPoll];
  const int count = rail.keeper->get()->Poll(completions);
  if (count == 0) return 0;
  if (count < 0) {
    health_.FailRail(rail, {ErrorCode::kInternal,
                            Concat(rail.device->info().name, " refused to poll for reads")});
    return 1;
  }
  rail.last_progress = now_;
  uint64_t arrived = 0;
  uint64_t bytes = 0;
  for (const ibv_wc& done : std::span(completions, count)) {
    ReadPiece& piece = *reinterpret_cast<ReadPiece*>(done.wr_id);  // NOLINT(*-no-int-to-ptr)
    rail.posted.Remove(piece);
    --rail.in_flight;
    --piece.path->in_flight;
    piece.path->bytes_in_flight -= piece.size;
    if (done.status == IBV_WC_SUCCESS) [[likely]] {
      ++arrived;
      bytes += piece.size;
      health_.OnArrived(piece);
      Discard(piece);
      continue;
    }
    OnFailed(piece, {done.status, done.vendor_err});
    // A rail that has failed has taken the remaining pieces.
    if (rail.state != ReadRail::State::kReady) break;
  }
  RailCounters& counters = rail.device->counters();
  counters.reads.Add(arrived);
  counters.read_bytes.Add(bytes);
  if (arrived == static_cast<uint64_t>(count)) counters.down.Set(0);
  return count;
}

void StripingReader::OnFailed(ReadPiece& piece, WorkError error) {
  Read& read = *piece.read;
  switch (health_.OnFailed(now_, piece, error)) {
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

inline void StripingReader::Discard(ReadPiece& piece) {
  Read& read = *piece.read;
  pieces_.Release(piece);
  if (--read.pieces == 0) EndIfSettled(read);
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
  if (read.error == ErrorCode::kOk && !read.is_cut()) return;
  read.ended = true;
  ended_.PushBack(read);
}

// Reads that the handler ends meanwhile wait for the next call, so that this one is bounded.
uint32_t StripingReader::Deliver() {
  uint32_t count = 0;
  // The rails of a read's peer may go with that read.
  for (ReadRail* next = ended_.empty() ? nullptr : busy_rails_.first(); next != nullptr;) {
    ReadRail& rail = *std::exchange(next, busy_rails_.Next(*next));
    if (rail.in_flight == 0) busy_rails_.Remove(rail);
  }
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
    reads_.Release(read);
    handler_.OnReadDone(cookie, error);
  }
  return count;
}

}  // namespace weft
