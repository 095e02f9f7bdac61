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
constexpr size_t kReadTurnPieces = 8;
constexpr size_t kMostSegmentsOfPiece = 256;
// A piece looks through its leases and pins for each range, so it has few of each.
constexpr size_t kMostKeysOfPiece = 8;
// Sends finish a shorter pull in about the time that it takes to find its memory registered.
constexpr uint64_t kLeastBytesToComeBack = 4 * kMiB;
constexpr Duration kDetourReviewInterval = std::chrono::milliseconds(1);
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
  for (; !reviews_.empty() && reviews_.front().first <= now; reviews_.pop_front()) {
    ReviewDetour(now, reviews_.front().second);
  }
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

const PullsByRead::ReadPiece::Destination* PullsByRead::DestinationFor(Instant now,
                                                                       const ReadPull& pull,
                                                                       ReadPiece& piece,
                                                                       std::byte* at) {
  for (const ReadPiece::Destination& known : piece.destinations) {
    if (known.pin->Holds(at)) return &known;
  }
  if (piece.destinations.size() == kMostKeysOfPiece) return nullptr;
  Pins::Handle pin = PinDestination(now, pull, at);
  auto registration = pin != nullptr ? pin->registration() : nullptr;
  if (registration == nullptr) return nullptr;
  piece.destinations.push_back({std::move(pin), std::move(registration)});
  return &piece.destinations.back();
}

PullsByRead::ReadPiece::Source* PullsByRead::SourceFor(Instant now, const ReadPull& pull,
                                                       PeerWindow& window, ReadPiece& piece,
                                                       uint64_t at) {
  for (ReadPiece::Source& known : piece.sources) {
    if (pull.source.offset + at - known.lease->begin() < known.lease->range.length) return &known;
  }
  if (piece.sources.size() == kMostKeysOfPiece) return nullptr;
  HeldLeases::Handle lease = window.leases.Find(now, pull.source, at);
  if (lease == nullptr) return nullptr;
  window.leases.BeginRead(*lease);
  piece.sources.push_back({std::move(lease)});
  return &piece.sources.back();
}

void PullsByRead::FillPiece(Instant now, const Copy& copy, ReadPull& pull, PeerWindow& window,
                            ReadPiece& piece) {
  const Range unread = pull.unread.back();
  RangeList::Cursor sources = copy.SourceCursor(unread.begin);
  RangeList::Cursor destinations = copy.DestinationCursor(unread.begin);
  const uint64_t most = std::min(unread.size(), pull.turn);
  uint64_t left = most;
  while (left != 0 && piece.segments.size() < kMostSegmentsOfPiece) {
    const RangeList::Piece from = sources.Peek();
    const RangeList::Piece to = destinations.Peek();
    std::byte* const into = pull.bytes.data() + to.offset;
    const ReadPiece::Destination* destination = DestinationFor(now, pull, piece, into);
    if (destination == nullptr) break;
    ReadPiece::Source* source = SourceFor(now, pull, window, piece, from.offset);
    if (source == nullptr) break;
    const ReadableRange& leased = source->lease->range;
    const uint64_t skipped = pull.source.offset + from.offset - source->lease->begin();
    const uint64_t size = std::min({left, from.size, to.size, leased.length - skipped,
                                    destination->registration->BytesFrom(into)});
    piece.segments.push_back(
        {&leased, leased.address + skipped, size, destination->registration.get(), into});
    source->bytes += size;
    sources.Take(size);
    destinations.Take(size);
    left -= size;
  }
  piece.pull = copy.id();
  piece.range = {unread.begin, unread.begin + most - left};
}

bool PullsByRead::AddPiece(Instant now, const Copy& copy, ReadPull& pull, PeerWindow& window) {
  const RequestId id = copy.id();
  Range& unread = pull.unread.back();
  ReadPiece& piece = pieces_.Acquire();
  FillPiece(now, copy, pull, window, piece);
  if (piece.segments.empty()) {
    const bool lacks_lease = !piece.destinations.empty();
    Recycle(piece);
    if (lacks_lease) {
      AskForLease(now, id, pull, window, copy.SourceCursor(unread.begin).Peek().offset);
      return false;
    }
    const Pins::Handle pin = PinDestination(
        now, pull, pull.bytes.data() + copy.DestinationCursor(unread.begin).Peek().offset);
    const bool failed = pin == nullptr || pin->state() == Pin::State::kFailed;
    failed ? Stop(id, kUseSends) : OnNotRegistered(now, id, pull);
    return false;
  }

  const Result<ReadId> read = rails_.reader().Start({pull.peer->reads(), piece.segments, piece.id});
  if (!read.ok()) {
    for (const ReadPiece::Source& source : piece.sources) window.leases.EndRead(*source.lease, 0);
    Recycle(piece);
    Stop(id, kUseSends);
    return false;
  }
  piece.read = *read;
  pull.pieces.PushBack(piece);
  ++window.pieces;
  window.bytes += piece.range.size();
  pull.turn -= piece.range.size();
  unread.begin = piece.range.end;
  if (unread.size() == 0) pull.unread.pop_back();
  return true;
}

void PullsByRead::Recycle(ReadPiece& piece) {
  piece.segments.clear();
  piece.sources.clear();
  piece.destinations.clear();
  pieces_.Release(piece);
}

void PullsByRead::OnNotRegistered(Instant now, RequestId id, ReadPull& pull) {
  pacer_.OnSettled(id, std::exchange(pull.turn, 0));
  pull.asked_for = UINT64_MAX;
  if (!pull.pieces.empty()) {
    pull.state = ReadPull::State::kStalled;
    return;
  }
  ++detours_;
  Copy& copy = copies_.At(id);
  if (copy.length() >= kLeastBytesToComeBack) {
    pull.state = ReadPull::State::kSending;
    reviews_.emplace_back(now + kDetourReviewInterval, id);
  } else {
    pulls_.erase(id);
  }
  StartSends(copy);
}

// What was read before the detour stands. What the sends have brought is read again.
void PullsByRead::ReviewDetour(Instant now, RequestId id) {
  const auto found = pulls_.find(id);
  if (found == pulls_.end() || found->second.state != ReadPull::State::kSending) return;
  ReadPull& pull = found->second;
  Copy& copy = copies_.At(id);
  if (ranges_.CheckDestination(copy) != ErrorCode::kOk) return;
  const uint64_t position = pull.unread.back().begin;
  const uint64_t at = copy.SourceCursor(position).Peek().offset;
  const Pins::Handle pin =
      PinDestination(now, pull, pull.bytes.data() + copy.DestinationCursor(position).Peek().offset);
  if (pin == nullptr || pin->state() == Pin::State::kFailed) return;
  HeldLeases& leases = WindowOf(*pull.peer).leases;
  const bool has_lease = leases.Find(now, pull.source, at) != nullptr;
  if (has_lease && pin->state() == Pin::State::kReady && !pull.asks_on_detour) {
    fallback_.Abort(copy, nullptr);
    if (pacer_.OnEnded(id)) pull.peer->SendSurely(AsBytes(TurnWantedMessage{.request = id}));
    copy.method = this;
    return Enqueue(id, ReadPull::State::kSending);
  }
  if (!has_lease && !pull.asks_on_detour && leases.HasRoom()) {
    pull.asks_on_detour = true;
    pull.asked_at = now;
    leases.Ask(pull.source, at);
  }
  reviews_.emplace_back(now + kDetourReviewInterval, id);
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
                       (found->second.state == ReadPull::State::kAsking ||
                        std::exchange(found->second.asks_on_detour, false));
  PeerWindow& window = WindowOf(peer);
  const HeldLeases::Handle lease =
      window.leases.OnLease(message, body, awaited ? found->second.asked_at : Instant());
  FillSoon(window);
  if (!awaited) {
    if (lease != nullptr && id != 0) window.leases.Close(*lease);
  } else if (found->second.state == ReadPull::State::kSending) {
    if (lease == nullptr && message.error != kNotYetRegistered) pulls_.erase(found);
  } else if (lease != nullptr) {
    Enqueue(id, ReadPull::State::kAsking);
  } else if (message.error == kNotYetRegistered) {
    OnNotRegistered(Now(), id, found->second);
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
  ReadPiece& piece = *pieces_.Find(cookie);
  const RequestId id = piece.pull;
  const Range range = piece.range;
  ReadPull& pull = pulls_.at(id);
  pull.pieces.Remove(piece);
  bool was_answered = false;
  for (const auto& [lease, bytes] : piece.sources) {
    was_answered |= lease->terms.request == id;
    // Once a grant has expired, its owner may change the bytes without telling anyone.
    if (error == ErrorCode::kOk && lease->expiry != kNever && Now() >= lease->expiry) {
      error = ErrorCode::kInvalidKey;
    }
  }
  const bool failed = error != ErrorCode::kOk && pull.error == ErrorCode::kOk;
  if (pull.peer != nullptr) {
    PeerWindow& window = WindowOf(*pull.peer);
    for (const auto& [lease, bytes] : piece.sources) {
      if (failed) window.leases.Close(*lease);
      window.leases.EndRead(*lease, error == ErrorCode::kOk ? bytes : 0);
    }
    --window.pieces;
    window.bytes -= range.size();
    FillSoon(window);
  }
  Recycle(piece);
  pacer_.OnSettled(id, range.size());
  Enqueue(id, ReadPull::State::kStalled);
  if (!failed) return EndIfIdle(id);

  // The source may have revoked the pin, and asking again will tell why. So it will if the source
  // has died since it gave the lease. But if it has answered this pull, the rails are at fault.
  if (error != ErrorCode::kInvalidKey && was_answered) return Stop(id, kUseSends);
  pull.lost_a_read = true;
  pull.unread.push_back(range);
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
  if (pull.aborted != nullptr) return;
  Copy& copy = copies_.At(id);
  if (pull.error == kUseSends) return FallBack(copy);
  owner_.OnPullEnded(
      id, pull.error == ErrorCode::kOk ? ranges_.CheckDestination(copy) : VettedResult(pull.error));
}

void PullsByRead::OnCopyEnded(const Copy& pull) {
  if (pull.method != this && !pulls_.empty()) pulls_.erase(pull.id());  // It was on a detour.
  if (const auto window = windows_.find(pull.peer); window != windows_.end()) {
    window->second.leases.CloseSpent(pull.RemoteHull());
    FillSoon(window->second);
  }
}

void PullsByRead::FallBack(Copy& pull) {
  ++fallbacks_;
  if (const auto skipped = fallback_lines_.Admit()) {
    shared_.events.Warn(pull.peer->fabric().name,
                        Concat("a pull from gateway ", pull.peer->address().ToString(),
                               " fell back to sends, as one end could not register its "
                               "memory or an RDMA read failed",
                               *skipped));
  }
  StartSends(pull);
}

void PullsByRead::StartSends(Copy& pull) {
  if (!fallback_.Start(pull, ranges_.LocalRange(pull))) {
    owner_.OnPullEnded(pull.id(), ErrorCode::kTryAgain);
  }
}

void PullsByRead::Abort(const Copy& copy, const Pending& pending) {
  ReadPull& pull = pulls_.at(copy.id());
  pull.aborted = shared_.late_reads.Add(pull.bytes);
  pull.until_ended.push_back(pending);
  Stop(copy.id(), ErrorCode::kCancelled);
}

void PullsByRead::AwaitAborted(EndpointId endpoint, const Pending& pending) {
  for (auto& [id, pull] : pulls_) {
    if (pull.aborted != nullptr && pull.endpoint == endpoint) pull.until_ended.push_back(pending);
  }
}

void PullsByRead::Withdraw(const MemoryObject& destination, ErrorCode error,
                           const Pending& pending) {
  std::vector<RequestId> ids;
  for (auto& [id, pull] : pulls_) {
    if (pull.destination.mapping() != destination.mapping()) continue;
    pull.until_ended.push_back(pending);
    ids.push_back(id);
  }
  for (const RequestId id : ids) {
    // Sends check their destination at each step.
    if (pulls_.at(id).state == ReadPull::State::kSending) {
      pulls_.erase(id);
    } else {
      Stop(id, error);
    }
  }
}

void PullsByRead::Clear() {
  pieces_ = {};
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
