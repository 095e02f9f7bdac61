#include "dataplane/gateway/bulk/pulls_by_read.h"

#include <algorithm>
#include <utility>

#include "dataplane/base/text.h"
#include "dataplane/memory/range_list.h"
#include "dataplane/transport/connection_types.h"

namespace weft::gateway {
namespace {

// This much may be in flight from one peer. At 3200 Gb/s the bytes last 300 microseconds.
constexpr uint64_t kReadWindowBytes = 128 * kMiB;
constexpr size_t kReadWindowPieces = 4096;
// Then the next pull has its turn.
constexpr uint64_t kReadTurnBytes = 8 * kMiB;
constexpr size_t kReadTurnPieces = 256;
// A pull may lose this many leases, to the recalls of other readers, before it settles for sends.
constexpr unsigned kMaxLeaseRetries = 32;

}  // namespace

bool PullsByRead::Suits(const Copy& pull) const {
  return pull.peer->reads() != nullptr && pull.IsWorthReading();
}

bool PullsByRead::Start(Copy& copy, const CheckedRange& destination) {
  if (pulls_.size() >= kMaxPulls) return false;
  pulls_[copy.id()] = {.peer = copy.peer,
                       .source = copy.RemoteHull(),
                       .destination = *destination.object,
                       .bytes = {destination.data, copy.local_bytes()},
                       .endpoint = copy.uplink != nullptr ? copy.uplink->id() : copy.grantor,
                       .unread = {{0, copy.length()}}};
  Enqueue(copy.id(), ReadPull::State::kIdle);
  copy.method = this;
  return true;
}

void PullsByRead::Resume(const Copy& copy) { Enqueue(copy.id(), ReadPull::State::kIdle); }

void PullsByRead::FillSoon(PeerWindow& window) {
  if (window.waiting.empty() && window.lacking_room.empty()) return;
  if (!std::exchange(window.due, true)) to_fill_.push_back(&window);
}

void PullsByRead::Enqueue(RequestId id, ReadPull::State from) {
  const auto found = pulls_.find(id);
  if (found == pulls_.end() || found->second.state != from || found->second.unread.empty()) return;
  found->second.state = ReadPull::State::kQueued;
  PeerWindow& window = WindowOf(*found->second.peer);
  window.waiting.push_back(id);
  FillSoon(window);
}

size_t PullsByRead::Poll(Instant now) {
  size_t work = 0;
  for (; !to_fill_.empty(); ++work) {
    PeerWindow& window = *to_fill_.back();
    to_fill_.pop_back();
    FillWindow(now, window);
    window.due = false;
  }
  return work;
}

void PullsByRead::FillWindow(Instant now, PeerWindow& window) {
  while (window.pieces < kReadWindowPieces && window.bytes < kReadWindowBytes) {
    // Room is made last, so that it does not cost a pull the lease that it has just been given.
    std::deque<RequestId>& queue = window.waiting.empty() ? window.lacking_room : window.waiting;
    if (queue.empty() || (window.waiting.empty() && !window.leases.MakeRoom())) return;
    const RequestId id = queue.front();
    queue.pop_front();
    const auto found = pulls_.find(id);
    if (found == pulls_.end() || found->second.unread.empty()) continue;
    found->second.state = ReadPull::State::kIdle;
    TakeTurn(now, copies_.At(id), found->second, window);
  }
}

void PullsByRead::TakeTurn(Instant now, const Copy& copy, ReadPull& pull, PeerWindow& window) {
  if (const ErrorCode error = ranges_.CheckDestination(copy); error != ErrorCode::kOk) {
    return Stop(copy.id(), error);
  }
  if (pull.turn == 0) {
    uint64_t rest = 0;
    for (const Range& range : pull.unread) rest += range.size();
    pull.turn = pacer_.Allow(now, AsPacedPull(copy), std::min(rest, kReadTurnBytes), rest);
    if (pull.turn == 0) return;
  }
  for (size_t count = 0; pull.turn != 0 && count < kReadTurnPieces; ++count) {
    if (!AddPiece(now, copy, pull, window)) return;
  }
  Enqueue(copy.id(), ReadPull::State::kIdle);
}

bool PullsByRead::Pin(Instant now, RequestId id, ReadPull& pull, std::byte* at) {
  if (pull.pin == nullptr || !pull.pin->Holds(at)) {
    pull.pin = pins_.Acquire(now, pull.peer->fabric(), pull.peer->rdma_fabric(),
                             {pull.destination, pull.destination.bytes(), at});
  }
  if (pull.pin != nullptr && pull.pin->registration != nullptr) return true;
  if (pull.pin == nullptr || pull.pin->settled) {
    Stop(id, kUseSends);
  } else {
    pull.state = ReadPull::State::kPinning;
    pull.pin->on_settled.emplace_back([this, id] { Enqueue(id, ReadPull::State::kPinning); });
  }
  return false;
}

bool PullsByRead::AddPiece(Instant now, const Copy& copy, ReadPull& pull, PeerWindow& window) {
  Range& unread = pull.unread.back();
  const RangeList::Piece from = copy.SourceCursor(unread.begin).Peek();
  const RangeList::Piece to = copy.DestinationCursor(unread.begin).Peek();
  std::byte* const first = pull.bytes.data() + to.offset;
  // The lease is asked for second, so that the source does not wait for our registration.
  if (!Pin(now, copy.id(), pull, first)) return false;
  HeldLeases::Handle lease = window.leases.Find(now, pull.source, from.offset);
  if (lease == nullptr) {
    AskForLease(now, copy.id(), pull, window, from.offset);
    return false;
  }

  const uint64_t offset = pull.source.offset + from.offset;
  ReadableRange source = lease->range;
  source.address += offset - lease->begin();
  source.length = std::min({unread.size(), from.size, to.size, pull.turn, lease->end() - offset,
                            pull.pin->BytesFrom(first)});
  ReadPiece& piece = pieces_.Acquire();
  const Result<ReadId> read = rails_.reader().Start(
      {.peer = pull.peer->reads(),
       .source = source,
       .destination = pull.pin->registration,
       .destination_offset = static_cast<uint64_t>(first - pull.pin->memory.data()),
       .cookie = piece.id});
  if (!read.ok()) {
    pieces_.Release(piece);
    Stop(copy.id(), kUseSends);
    return false;
  }
  window.leases.BeginRead(*lease);
  piece = {.id = piece.id,
           .pull = copy.id(),
           .range = {unread.begin, unread.begin + source.length},
           .pin = pull.pin,
           .lease = std::move(lease),
           .read = *read};
  pull.pieces.PushBack(piece);
  ++window.pieces;
  window.bytes += source.length;
  pull.turn -= source.length;
  unread.begin += source.length;
  if (unread.size() == 0) pull.unread.pop_back();
  return true;
}

void PullsByRead::AskForLease(Instant now, RequestId id, ReadPull& pull, PeerWindow& window,
                              uint64_t at) {
  if (!window.leases.HasRoom()) {
    pull.state = ReadPull::State::kQueued;
    return window.lacking_room.push_back(id);
  }
  const bool is_repeat = std::exchange(pull.lost_a_read, false) || pull.asked_for == at;
  if (is_repeat && ++pull.retries > kMaxLeaseRetries) return Stop(id, kUseSends);
  pull.state = ReadPull::State::kAsking;
  pull.asked_at = now;
  pull.asked_for = at;
  window.leases.Ask(pull.source, at);
}

void PullsByRead::OnLease(PeerGateway& peer, const LeaseMessage& message, ConstBytes body) {
  if (peer.reads() == nullptr) return;
  const RequestId id = message.request;
  const auto found = pulls_.find(id);
  const bool awaited = found != pulls_.end() && found->second.peer == &peer &&
                       found->second.state == ReadPull::State::kAsking;
  PeerWindow& window = WindowOf(peer);
  const HeldLeases::Handle lease =
      window.leases.OnLease(message, body, awaited ? found->second.asked_at : Instant());
  FillSoon(window);
  if (!awaited) {
    if (lease != nullptr && id != 0) window.leases.Close(*lease);
  } else if (lease != nullptr) {
    Enqueue(id, ReadPull::State::kAsking);
  } else {
    Stop(id, message.error == ErrorCode::kOk ? ErrorCode::kProtocolError : message.error);
  }
}

void PullsByRead::OnLeaseRecall(const PeerGateway& peer, const LeaseRecallMessage& message) {
  if (const auto window = windows_.find(&peer); window != windows_.end()) {
    window->second.leases.OnRecall(message);
    FillSoon(window->second);
  }
}

void PullsByRead::OnReadDone(uint64_t cookie, ErrorCode error) {
  ReadPiece& ended = *pieces_.Find(cookie);
  const RequestId id = ended.pull;
  ReadPull& pull = pulls_.at(id);
  pull.pieces.Remove(ended);
  const ReadPiece piece = std::move(ended);
  pieces_.Release(ended);
  // Once a grant has expired, its owner may change the bytes without telling anyone.
  const Instant expiry = piece.lease->expiry;
  if (error == ErrorCode::kOk && expiry != kNever && Now() >= expiry) {
    error = ErrorCode::kInvalidKey;
  }
  const bool failed = error != ErrorCode::kOk && pull.error == ErrorCode::kOk;
  if (pull.peer != nullptr) {
    PeerWindow& window = WindowOf(*pull.peer);
    if (failed) window.leases.Close(*piece.lease);
    window.leases.EndRead(*piece.lease, error == ErrorCode::kOk ? piece.range.size() : 0);
    --window.pieces;
    window.bytes -= piece.range.size();
    FillSoon(window);
  }
  pacer_.OnSettled(id, piece.range.size());
  if (!failed) return EndIfIdle(id);

  // The source may have revoked the pin, and asking again will tell why. So it will if the source
  // has died since it gave the lease. But if it has answered this pull, the rails are at fault.
  const bool was_answered = piece.lease->terms.request == id;
  if (error != ErrorCode::kInvalidKey && was_answered) return Stop(id, kUseSends);
  pull.lost_a_read = true;
  pull.unread.push_back(piece.range);
  Enqueue(id, ReadPull::State::kIdle);
}

void PullsByRead::Stop(RequestId id, ErrorCode error) {
  ReadPull& pull = pulls_.at(id);
  if (pull.error == ErrorCode::kOk || pull.error == kUseSends) pull.error = error;
  pull.unread.clear();
  pull.state = ReadPull::State::kIdle;
  pacer_.OnSettled(id, std::exchange(pull.turn, 0));
  for (ReadPiece* piece = pull.pieces.first(); piece != nullptr; piece = pull.pieces.Next(*piece)) {
    rails_.reader().Cancel(piece->read);
  }
  EndIfIdle(id);
}

void PullsByRead::EndIfIdle(RequestId id) {
  if (const ReadPull& pull = pulls_.at(id); !pull.pieces.empty() || !pull.unread.empty()) return;
  // Whatever waits for the pull is released when this function returns.
  const auto ended = pulls_.extract(id);
  const ReadPull& pull = ended.mapped();
  if (pull.aborted) {
    --aborted_;
    return;
  }
  Copy& copy = copies_.At(id);
  if (pull.error == kUseSends) return FallBack(copy);
  owner_.OnPullEnded(
      id, pull.error == ErrorCode::kOk ? ranges_.CheckDestination(copy) : VettedResult(pull.error));
}

void PullsByRead::ReturnSpentLeases(const Copy& pull) {
  if (const auto window = windows_.find(pull.peer); window != windows_.end()) {
    window->second.leases.CloseSpent(pull.RemoteHull());
    FillSoon(window->second);
  }
}

void PullsByRead::FallBack(Copy& pull) {
  ++fallbacks_;
  if (const auto skipped = fallback_lines_.Admit()) {
    events_.Warn(pull.peer->fabric().name,
                 Concat("a pull from gateway ", pull.peer->address().ToString(),
                        " fell back to sends, as one end could not register its "
                        "memory or an RDMA read failed",
                        *skipped));
  }
  if (!fallback_.Start(pull, ranges_.LocalRange(pull))) {
    owner_.OnPullEnded(pull.id(), ErrorCode::kTryAgain);
  }
}

void PullsByRead::Abort(const Copy& copy, const Pending& pending) {
  ReadPull& pull = pulls_.at(copy.id());
  pull.aborted = true;
  ++aborted_;
  pull.until_ended.push_back(pending);
  Stop(copy.id(), ErrorCode::kCancelled);
}

void PullsByRead::AwaitAborted(EndpointId endpoint, const Pending& pending) {
  for (auto& [id, pull] : pulls_) {
    if (pull.aborted && pull.endpoint == endpoint) pull.until_ended.push_back(pending);
  }
}

bool PullsByRead::AbortedOverlaps(ConstBytes range) const {
  return std::any_of(pulls_.begin(), pulls_.end(), [range](const auto& entry) {
    const ReadPull& pull = entry.second;
    return pull.aborted && pull.bytes.data() < range.data() + range.size() &&
           range.data() < pull.bytes.data() + pull.bytes.size();
  });
}

void PullsByRead::Withdraw(const MemoryObject& destination, ErrorCode error,
                           const Pending& pending) {
  std::vector<RequestId> ids;
  for (auto& [id, pull] : pulls_) {
    if (pull.destination.mapping() != destination.mapping()) continue;
    pull.until_ended.push_back(pending);
    ids.push_back(id);
  }
  for (const RequestId id : ids) Stop(id, error);
}

void PullsByRead::Clear() {
  pieces_ = {};
  aborted_ = 0;
  std::exchange(pulls_, {}).clear();
}

void PullsByRead::OnRouteDown(const PeerGateway& peer) {
  const auto window = windows_.find(&peer);
  if (window == windows_.end()) return;
  std::erase(to_fill_, &window->second);
  windows_.erase(window);
  for (auto& [id, pull] : pulls_) {
    if (pull.peer == &peer) pull.peer = nullptr;
  }
}

}  // namespace weft::gateway
