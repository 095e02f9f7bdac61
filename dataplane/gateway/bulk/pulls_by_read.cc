#include "dataplane/gateway/bulk/pulls_by_read.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "dataplane/base/text.h"
#include "dataplane/transport/connection_types.h"

namespace weft::gateway {
namespace {

// Below this, the lease's two round trips cost more than the copies that a read saves.
constexpr uint64_t kLeastReadBytes = 64 * kKiB;
// This much may be in flight from one peer. At 3200 Gb/s it lasts 300 microseconds.
constexpr uint64_t kReadWindowBytes = 128 * kMiB;
// A pull may lose this many leases, to the recalls of other readers, before it settles for sends.
constexpr unsigned kMaxLeaseRetries = 32;

void ReturnLease(PeerGateway* peer, uint64_t lease, ErrorCode error) {
  if (peer == nullptr) return;
  peer->SendSurely(AsBytes(LeaseReturnedMessage{.error = error, .lease = lease}));
}

}  // namespace

bool PullsByRead::Suits(const Copy& pull) const {
  return pull.peer->reads() != nullptr && pull.length() >= kLeastReadBytes && pull.lists == nullptr;
}

bool PullsByRead::Start(Copy& copy, const CheckedRange& destination) {
  if (pulls_.size() >= kMaxPulls) return false;
  ReadPull& pull = pulls_[copy.id()];
  pull = {.peer = copy.peer,
          .destination = *destination.object,
          .data = destination.data,
          .length = copy.length(),
          .endpoint = copy.uplink != nullptr ? copy.uplink->id() : copy.grantor,
          .unasked = {{0, copy.length()}}};
  Enqueue(copy.id(), pull);
  copy.method = this;
  return true;
}

void PullsByRead::Resume(const Copy& copy) {
  if (ReadPull& pull = pulls_.at(copy.id()); !pull.unasked.empty()) Enqueue(copy.id(), pull);
}

void PullsByRead::Enqueue(RequestId id, ReadPull& pull) {
  if (std::exchange(pull.waiting, true)) return;
  windows_[pull.peer].waiting.push_back(id);
  to_fill_.push_back(pull.peer);
}

size_t PullsByRead::Poll(Instant now) {
  size_t work = 0;
  for (; !to_fill_.empty(); ++work) {
    PeerWindow& window = windows_[to_fill_.back()];
    to_fill_.pop_back();
    FillWindow(now, window);
  }
  return work;
}

void PullsByRead::FillWindow(Instant now, PeerWindow& window) {
  while (!window.waiting.empty() && window.pieces < kMaxLeases && window.bytes < kReadWindowBytes) {
    const RequestId id = window.waiting.front();
    window.waiting.pop_front();
    const auto found = pulls_.find(id);
    if (found == pulls_.end()) continue;
    found->second.waiting = false;
    if (!found->second.unasked.empty()) AddPiece(now, id, found->second, window);
  }
}

void PullsByRead::AddPiece(Instant now, RequestId id, ReadPull& pull, PeerWindow& window) {
  Range& unasked = pull.unasked.back();
  uint64_t rest = 0;
  for (const Range& range : pull.unasked) rest += range.size();
  const uint64_t allowed = pacer_.Allow(now, AsPacedPull(copies_.At(id)),
                                        std::min(unasked.size(), kMaxLeaseBytes), rest);
  if (allowed == 0) return;
  std::byte* const first = pull.data + unasked.begin;
  const Pins::Handle pin =
      pins_.Acquire(now, pull.peer->fabric(), pull.peer->rdma_fabric(),
                    {pull.destination, pull.destination.bytes(), first, Pins::Use::kDestination});
  const uint64_t size = pin == nullptr ? 0 : std::min(allowed, pin->BytesFrom(first));
  if (size != allowed) pacer_.OnSettled(id, allowed - size);
  if (pin == nullptr) return Stop(id, kUseSends);

  const uint64_t number = ++last_piece_;
  pieces_[number] = {.pull = id, .range = {unasked.begin, unasked.begin + size}, .pin = pin};
  pull.pieces.push_back(number);
  ++window.pieces;
  window.bytes += size;
  unasked.begin += size;
  if (unasked.size() == 0) pull.unasked.pop_back();
  if (!pull.unasked.empty()) Enqueue(id, pull);

  // The lease is asked for second, so that the source does not wait for our registration.
  if (pin->settled) return AskForLease(number);
  pin->on_settled.emplace_back([this, number] { AskForLease(number); });
}

void PullsByRead::AskForLease(uint64_t number) {
  const auto found = pieces_.find(number);
  if (found == pieces_.end()) return;
  ReadPiece& piece = found->second;
  if (piece.pin->registration == nullptr) return EndPiece(number, kUseSends);
  const Copy& copy = copies_.At(piece.pull);
  piece.state = ReadPiece::State::kAsking;
  copy.peer->SendSurely(AsBytes(LeaseWantedMessage{.lease = number}),
                        AsBytes(LeaseRequest{copy.remote, piece.range.begin, piece.range.size()}));
}

PullsByRead::ReadPiece* PullsByRead::FindPiece(const PeerGateway& peer, uint64_t number,
                                               ReadPiece::State state) {
  const auto found = pieces_.find(number);
  if (found == pieces_.end() || found->second.state != state) return nullptr;
  return pulls_.at(found->second.pull).peer == &peer ? &found->second : nullptr;
}

void PullsByRead::OnLeaseAnswer(const PeerGateway& peer, const LeaseAnswerMessage& message,
                                ConstBytes body) {
  ReadPiece* piece = FindPiece(peer, message.lease, ReadPiece::State::kAsking);
  if (piece == nullptr) return;
  const RequestId id = piece->pull;
  const ErrorCode error =
      message.error != ErrorCode::kOk ? message.error : ranges_.CheckDestination(copies_.At(id));
  if (error != ErrorCode::kOk) return Stop(id, error);

  ReadPull& pull = pulls_.at(id);
  const std::optional<ReadableRange> range = ReadableRange::Decode(body);
  if (!range.has_value() || range->length == 0 || range->length > piece->range.size()) {
    return Stop(id, ErrorCode::kProtocolError);
  }
  // A lease ends where the source's pin does, so it may cover only the front of the piece.
  if (const Range rest{piece->range.begin + range->length, piece->range.end}; rest.size() != 0) {
    piece->range.end = rest.begin;
    windows_[&peer].bytes -= rest.size();
    pacer_.OnSettled(id, rest.size());
    pull.unasked.push_back(rest);
    Enqueue(id, pull);
  }
  const Pins::Pin& pin = *piece->pin;
  if (pin.registration == nullptr) return Stop(id, kUseSends);
  const std::byte* first = pull.data + piece->range.begin;
  const Result<ReadId> read =
      rails_.reader().Start({.peer = peer.reads(),
                             .source = *range,
                             .destination = pin.registration,
                             .destination_offset = static_cast<uint64_t>(first - pin.memory.data()),
                             .cookie = message.lease});
  if (!read.ok()) return Stop(id, kUseSends);
  piece->state = ReadPiece::State::kReading;
  piece->read = *read;
}

void PullsByRead::OnReadDone(uint64_t lease, ErrorCode error) {
  ReadPiece& piece = pieces_.at(lease);
  const ReadPull& pull = pulls_.at(piece.pull);
  if (pull.error != ErrorCode::kOk) error = ErrorCode::kCancelled;
  ReturnLease(pull.peer, lease, error);
  piece.state = ReadPiece::State::kSettling;
  if (error == ErrorCode::kOk) return;
  // The source may have revoked the pin for another reader's sake. A new lease will tell.
  EndPiece(lease, error == ErrorCode::kInvalidKey ? ErrorCode::kTryAgain : kUseSends);
}

void PullsByRead::OnLeaseSettled(const PeerGateway& peer, const LeaseSettledMessage& message) {
  if (FindPiece(peer, message.lease, ReadPiece::State::kSettling) != nullptr) {
    EndPiece(message.lease, message.error);
  }
}

void PullsByRead::EndPiece(uint64_t number, ErrorCode error) {
  const RequestId id = pieces_.at(number).pull;
  const Range range = pieces_.at(number).range;
  ReadPull& pull = pulls_.at(id);
  RemovePiece(number, pull);
  if (error == ErrorCode::kOk || pull.error != ErrorCode::kOk) return EndIfIdle(id);
  if (error != ErrorCode::kTryAgain) return Stop(id, error);
  if (++pull.retries > kMaxLeaseRetries) return Stop(id, kUseSends);
  pull.unasked.push_back(range);
  Enqueue(id, pull);
}

void PullsByRead::RemovePiece(uint64_t number, ReadPull& pull) {
  const ReadPiece& piece = pieces_.at(number);
  if (pull.peer != nullptr) {
    PeerWindow& window = windows_[pull.peer];
    --window.pieces;
    window.bytes -= piece.range.size();
    if (!window.waiting.empty()) to_fill_.push_back(pull.peer);
  }
  pacer_.OnSettled(piece.pull, piece.range.size());
  std::erase(pull.pieces, number);
  pieces_.erase(number);
}

void PullsByRead::Stop(RequestId id, ErrorCode error) {
  ReadPull& pull = pulls_.at(id);
  if (pull.error == ErrorCode::kOk || pull.error == kUseSends) pull.error = error;
  pull.unasked.clear();
  for (const uint64_t number : std::vector(pull.pieces)) {
    const ReadPiece& piece = pieces_.at(number);
    if (piece.state == ReadPiece::State::kReading) {
      rails_.reader().Cancel(piece.read);
      continue;
    }
    if (piece.state == ReadPiece::State::kAsking)
      ReturnLease(pull.peer, number, ErrorCode::kCancelled);
    RemovePiece(number, pull);
  }
  EndIfIdle(id);
}

void PullsByRead::EndIfIdle(RequestId id) {
  if (const ReadPull& pull = pulls_.at(id); !pull.pieces.empty() || !pull.unasked.empty()) return;
  // Whatever waits for the pull is released when this function returns.
  const auto ended = pulls_.extract(id);
  const ErrorCode error = ended.mapped().error;
  if (ended.mapped().aborted) {
    --aborted_;
    return;
  }
  Copy& copy = copies_.At(id);
  if (error == kUseSends) return FallBack(copy);
  owner_.OnPullEnded(
      id, error == ErrorCode::kOk ? ranges_.CheckDestination(copy) : VettedResult(error));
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
    return pull.aborted && pull.data < range.data() + range.size() &&
           range.data() < pull.data + pull.length;
  });
}

void PullsByRead::Withdraw(const MemoryObject& destination, const Pending& pending) {
  std::vector<RequestId> ids;
  for (auto& [id, pull] : pulls_) {
    if (pull.destination.mapping() != destination.mapping()) continue;
    pull.until_ended.push_back(pending);
    ids.push_back(id);
  }
  for (const RequestId id : ids) Stop(id, ErrorCode::kInvalidKey);
}

void PullsByRead::Clear() {
  pieces_.clear();
  aborted_ = 0;
  std::exchange(pulls_, {}).clear();
}

void PullsByRead::OnRouteDown(const PeerGateway& peer) {
  if (windows_.erase(&peer) == 0) return;
  std::erase(to_fill_, &peer);
  for (auto& [id, pull] : pulls_) {
    if (pull.peer == &peer) pull.peer = nullptr;
  }
}

}  // namespace weft::gateway
