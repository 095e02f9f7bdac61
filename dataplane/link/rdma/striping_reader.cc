// Reads while all goes well.
#include "dataplane/link/rdma/striping_reader.h"

#include <algorithm>

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"

namespace weft {

Result<std::unique_ptr<RdmaReader>> RdmaReader::Create(const RdmaDevices& devices,
                                                       const RdmaReaderOptions& options,
                                                       ReadHandler& handler) {
  if (options.pollers == 0 || options.piece_size == 0 || options.pieces_per_rail == 0 ||
      options.path_rest <= Duration::zero() || options.stall_timeout <= Duration::zero()) {
    return Status(ErrorCode::kInvalidArgument,
                  "the read engine's numbers of pollers and pieces, its piece size and its times "
                  "must all be above 0");
  }
  auto engine = std::make_unique<StripingReader>(options, handler);
  WEFT_RETURN_IF_ERROR(engine->StartLanes(devices));
  return std::unique_ptr<RdmaReader>(std::move(engine));
}

Status StripingReader::StartLanes(RdmaDevices devices) {
  WEFT_ASSIGN_OR_RETURN(home_.wake, WakeSet::Create());
  std::erase_if(devices, [](const auto& device) { return !device->info().can_read(); });
  const size_t threads = std::min<size_t>(options_.pollers - 1, devices.size());
  if (threads == 0) {
    own_lane_ = lanes_.emplace_back(std::make_unique<ReadPoller>(home_)).get();
    return {};
  }
  // Each thread takes a run of neighbours, and stays on their node if they share one.
  std::ranges::stable_sort(devices, {},
                           [](const auto& device) { return device->info().numa_node; });
  for (size_t i = 0; i < threads; ++i) {
    const size_t begin = i * devices.size() / threads;
    const size_t end = (i + 1) * devices.size() / threads;
    ReadPoller& lane = *lanes_.emplace_back(std::make_unique<ReadPoller>(home_));
    for (size_t device = begin; device < end; ++device) lane_of_[devices[device].get()] = &lane;
    const int node = devices[begin]->info().numa_node;
    const bool shared = node == devices[end - 1]->info().numa_node;
    WEFT_RETURN_IF_ERROR(lane.StartThread(i + 1, shared ? node : -1, options_.spin));
  }
  return {};
}

StripingReader::~StripingReader() {
  lanes_.clear();
  if (reads_.in_use() == 0) return;
  ForEachRail([this](ReadRail& rail) {
    if (rail.in_lane != 0) rail.keeper->Rebuild(home_.wake);
  });
  AwaitRdmaCleanup();
}

std::vector<ReadPollerLoad> StripingReader::poller_loads() const {
  std::vector<ReadPollerLoad> loads;
  for (const auto& lane : lanes_) {
    if (lane->has_thread()) loads.push_back(lane->load());
  }
  return loads;
}

void StripingReader::Adopt(const std::shared_ptr<RdmaFabric>& fabric) {
  for (size_t i = 0; i < fabric->rail_count(); ++i) {
    ReadRail* const rail = fabric->read_rail(i);
    if (rail == nullptr) continue;
    if (rail->lane != nullptr) return;
    const auto found = lane_of_.find(rail->device);
    rail->lane = found != lane_of_.end() ? found->second : lanes_.front().get();
  }
  std::erase_if(fabrics_, [](const auto& known) { return known.expired(); });
  fabrics_.push_back(fabric);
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
  Adopt(peer.fabric);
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
  if (reads_.in_use() == 0 && !home_.wake->has_notice()) return 0;
  now_ = now;
  home_.asleep.store(false, std::memory_order_relaxed);
  uint32_t work = own_lane_ != nullptr ? own_lane_->Poll() : 0;
  for (const auto& lane : lanes_) {
    for (ReadPiece* piece = nullptr; (piece = lane->TakeFinished()) != nullptr; ++work) {
      OnFinished(*piece);
    }
  }
  if (home_.wake->TakeNotice() || next_timer_ <= now) TendRails();
  if (std::exchange(may_issue_, false)) work += Schedule();
  return work + Deliver();
}

bool StripingReader::PrepareToSleep() {
  home_.wake->Clear();
  if (reads_.in_use() == 0) {
    home_.wake->SetTimer(kNever);
    return !home_.wake->has_notice();
  }
  Instant deadline = next_timer_;
  if (own_lane_ != nullptr) {
    deadline = std::min(deadline, own_lane_->Arm(*home_.wake));
    if (own_lane_->Poll() != 0) return false;
  }
  home_.wake->SetTimer(deadline);
  home_.Announce();
  return !may_issue_ && ended_.empty() && !home_.wake->has_notice() &&
         std::ranges::none_of(lanes_, &ReadPoller::has_finished);
}

// One piece from each peer in turn. A peer that is served goes to the back.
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
  for (const auto& lane : lanes_) lane->Publish();
  if (own_lane_ != nullptr) own_lane_->Poll();
  return work;
}

// Issues a piece, or fails a read that no path will carry. False if the peer has to wait.
bool StripingReader::IssueNext(ReadPeer& peer) {
  ReadPiece* const repeated = peer.to_repeat.first();
  if (repeated == nullptr && pieces_.in_use() == kMaxPieces) return false;
  Read& read = repeated != nullptr ? *repeated->read : *peer.uncut.first();
  ReadPath* const path = peer.NextPath(read, options_.pieces_per_rail, now_, next_timer_);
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
  if (rail.in_lane++ == 0) rail.last_progress = now_;
  rail.lane->Submit(piece);
}

void StripingReader::OnFinished(ReadPiece& piece) {
  ReadRail& rail = *piece.rail;
  --rail.in_lane;
  --piece.path->in_flight;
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
      OnAbandoned(piece);
      break;
  }
  RebuildIfDrained(rail);
}

void StripingReader::OnArrived(ReadPiece& piece) {
  ReadPath& path = *piece.path;
  RailCounters& counters = piece.rail->device->counters();
  const uint64_t size = piece.into.size();
  counters.reads.Add();
  counters.read_bytes.Add(size);
  if (piece.path_epoch == path.epoch && piece.rail->state == ReadRail::State::kReady) {
    counters.down.Set(0);
    path.rest = Duration::zero();
    if (std::exchange(path.down_since, 0) != 0) Report(RailEvent::Kind::kPathUp, piece, {});
  }
  const Read& read = *piece.read;
  Discard(piece);
  if (read.error == ErrorCode::kOk) handler_.OnReadProgress(read.request.cookie, size);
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
  uint32_t count = events_.size();
  if (count != 0) {
    for (const PendingEvent& pending : std::exchange(events_, {})) {
      handler_.OnRailEvent(pending.event);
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
