#include "dataplane/gateway/bulk/reader.h"

#include <algorithm>

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"

namespace weft::gateway {
namespace {

// In flight from one peer. At 3200 Gb/s it lasts 300 microseconds.
constexpr uint64_t kWindowBytes = 128 * kMiB;
// Leases that one pull may lose, to other readers' recalls, before it settles for sends.
constexpr unsigned kMaxRetries = 32;
constexpr Duration kRailCheckInterval = std::chrono::seconds(2);

void Return(PeerGateway* peer, uint64_t number, ErrorCode error) {
  if (peer == nullptr) return;
  peer->SendSurely(AsBytes(LeaseReturnedMessage{.error = error, .lease = number}));
}

}  // namespace

Status Reader::Open(const RdmaDevices& devices, const RdmaReaderOptions& options) {
  if (std::ranges::none_of(devices, [](const auto& device) { return device->info().can_read(); })) {
    return {};
  }
  WEFT_ASSIGN_OR_RETURN(engine_, RdmaReader::Create(devices, options, *this));
  next_check_ = {};
  return {};
}

void Reader::Close() {
  engine_.reset();
  next_check_ = kNever;
  pieces_.clear();
  std::exchange(pulls_, {}).clear();
}

bool Reader::Start(RequestId id, PeerGateway& peer, const PullSource& source,
                   Exposure destination) {
  if (pulls_.size() >= kMaxPulls) return false;
  Pull& pull = pulls_[id] = {.peer = &peer,
                             .source = source,
                             .destination = std::move(destination),
                             .unasked = {{0, source.length}}};
  Enqueue(id, pull);
  return true;
}

void Reader::Resume(RequestId id) {
  if (Pull& pull = pulls_.at(id); !pull.unasked.empty()) Enqueue(id, pull);
}

void Reader::Enqueue(RequestId id, Pull& pull) {
  if (std::exchange(pull.in_line, true)) return;
  lines_[pull.peer].waiting.push_back(id);
  to_fill_.push_back(pull.peer);
}

size_t Reader::PollEngine(Instant now) {
  size_t work = engine_->Poll(now);
  for (; !to_fill_.empty(); ++work) {
    const PeerGateway* peer = to_fill_.back();
    to_fill_.pop_back();
    FillWindow(*peer);
  }
  if (now >= next_check_) {
    next_check_ = now + kRailCheckInterval;
    for (const std::shared_ptr<Port>& port : peers_.links().ports()) {
      if (port->fabric->can_read()) engine_->CheckRails(port->fabric);
    }
  }
  return work;
}

bool Reader::PrepareToSleep(std::vector<pollfd>& sources) {
  if (engine_ == nullptr) return true;
  sources.push_back({.fd = engine_->wait_descriptor(), .events = POLLIN});
  return to_fill_.empty() && engine_->PrepareToSleep();
}

void Reader::FillWindow(const PeerGateway& peer) {
  Line& line = lines_[&peer];
  while (!line.waiting.empty() && line.pieces < kMaxLeases && line.bytes < kWindowBytes) {
    const RequestId id = line.waiting.front();
    line.waiting.pop_front();
    const auto found = pulls_.find(id);
    if (found == pulls_.end()) continue;
    found->second.in_line = false;
    if (!found->second.unasked.empty()) AddPiece(id, found->second, line);
  }
}

void Reader::AddPiece(RequestId id, Pull& pull, Line& line) {
  Range& unasked = pull.unasked.back();
  uint64_t rest = 0;
  for (const Range& range : pull.unasked) rest += range.size();
  const uint64_t allowed =
      destinations_.AllowPull(id, std::min(unasked.size(), kMaxLeaseBytes), rest);
  if (allowed == 0) return;
  std::byte* const first = pull.destination.data + unasked.begin;
  const Pins::Handle pin = pins_.Acquire(pull.peer->fabric(), pull.peer->rdma_fabric(),
                                         pull.destination, first, /*for_peers=*/false);
  const uint64_t size = pin == nullptr ? 0 : std::min(allowed, pin->BytesFrom(first));
  if (size != allowed) destinations_.OnBytesSettled(id, allowed - size);
  if (pin == nullptr) return Stop(id, kUseSends);

  const uint64_t number = ++last_piece_;
  pieces_[number] = {.pull = id, .range = {unasked.begin, unasked.begin + size}, .pin = pin};
  pull.pieces.push_back(number);
  ++line.pieces;
  line.bytes += size;
  unasked.begin += size;
  if (unasked.size() == 0) pull.unasked.pop_back();
  if (!pull.unasked.empty()) Enqueue(id, pull);

  // The lease is asked for second, so that the source does not wait for our registration.
  if (pin->settled) return Ask(number);
  pin->on_settled.emplace_back([this, number] { Ask(number); });
}

void Reader::Ask(uint64_t number) {
  const auto found = pieces_.find(number);
  if (found == pieces_.end()) return;
  Piece& piece = found->second;
  if (piece.pin->registration == nullptr) return EndPiece(number, kUseSends);
  const Pull& pull = pulls_.at(piece.pull);
  piece.state = Piece::State::kAsking;
  pull.peer->SendSurely(AsBytes(LeaseWantedMessage{.lease = number}),
                        AsBytes(LeaseRequest{pull.source, piece.range.begin, piece.range.size()}));
}

Reader::Piece* Reader::FindPiece(const PeerGateway& peer, uint64_t number, Piece::State state) {
  const auto found = pieces_.find(number);
  if (found == pieces_.end() || found->second.state != state) return nullptr;
  return pulls_.at(found->second.pull).peer == &peer ? &found->second : nullptr;
}

void Reader::OnGranted(const PeerGateway& peer, const LeaseAnswerMessage& message,
                       ConstBytes body) {
  Piece* piece = FindPiece(peer, message.lease, Piece::State::kAsking);
  if (piece == nullptr) return;
  if (message.error != ErrorCode::kOk) return Stop(piece->pull, message.error);
  if (const ErrorCode error = destinations_.CheckDestination(piece->pull);
      error != ErrorCode::kOk) {
    return Stop(piece->pull, error);
  }

  Pull& pull = pulls_.at(piece->pull);
  const std::optional<ReadableRange> range = ReadableRange::Decode(body);
  if (!range.has_value() || range->length == 0 || range->length > piece->range.size()) {
    return Stop(piece->pull, ErrorCode::kProtocolError);
  }
  if (const Range rest{piece->range.begin + range->length, piece->range.end}; rest.size() != 0) {
    piece->range.end = rest.begin;
    lines_[&peer].bytes -= rest.size();
    destinations_.OnBytesSettled(piece->pull, rest.size());
    pull.unasked.push_back(rest);
    Enqueue(piece->pull, pull);
  }
  const Pins::Pin& pin = *piece->pin;
  if (pin.registration == nullptr) return Stop(piece->pull, kUseSends);
  const std::byte* first = pull.destination.data + piece->range.begin;
  const Result<ReadId> read =
      engine_->Start({.peer = peer.reads(),
                      .source = *range,
                      .destination = pin.registration,
                      .destination_offset = static_cast<uint64_t>(first - pin.memory.data()),
                      .cookie = message.lease});
  if (!read.ok()) return Stop(piece->pull, kUseSends);
  piece->state = Piece::State::kReading;
  piece->read = *read;
}

void Reader::OnReadDone(uint64_t number, ErrorCode error) {
  Piece& piece = pieces_.at(number);
  const Pull& pull = pulls_.at(piece.pull);
  if (pull.error != ErrorCode::kOk) error = ErrorCode::kCancelled;
  Return(pull.peer, number, error);
  piece.state = Piece::State::kSettling;
  if (error == ErrorCode::kOk) return;
  // A key that was revoked says nothing about the source: a new lease will.
  EndPiece(number, error == ErrorCode::kInvalidKey ? ErrorCode::kTryAgain : kUseSends);
}

void Reader::OnSettled(const PeerGateway& peer, const LeaseSettledMessage& message) {
  if (FindPiece(peer, message.lease, Piece::State::kSettling) != nullptr) {
    EndPiece(message.lease, message.error);
  }
}

void Reader::EndPiece(uint64_t number, ErrorCode error) {
  const RequestId id = pieces_.at(number).pull;
  const Range range = pieces_.at(number).range;
  Pull& pull = pulls_.at(id);
  RemovePiece(number, pull);
  if (error == ErrorCode::kOk || pull.error != ErrorCode::kOk) return FinishIfIdle(id);
  if (error != ErrorCode::kTryAgain) return Stop(id, error);
  if (++pull.retries > kMaxRetries) return Stop(id, kUseSends);
  pull.unasked.push_back(range);
  Enqueue(id, pull);
}

void Reader::RemovePiece(uint64_t number, Pull& pull) {
  if (pull.peer != nullptr) {
    Line& line = lines_[pull.peer];
    --line.pieces;
    line.bytes -= pieces_.at(number).range.size();
    if (!line.waiting.empty()) to_fill_.push_back(pull.peer);
  }
  destinations_.OnBytesSettled(pieces_.at(number).pull, pieces_.at(number).range.size());
  std::erase(pull.pieces, number);
  pieces_.erase(number);
}

void Reader::Stop(RequestId id, ErrorCode error) {
  Pull& pull = pulls_.at(id);
  if (pull.error == ErrorCode::kOk || pull.error == kUseSends) pull.error = error;
  pull.unasked.clear();
  for (const uint64_t number : std::vector(pull.pieces)) {
    const Piece& piece = pieces_.at(number);
    if (piece.state == Piece::State::kReading) {
      engine_->Cancel(piece.read);
      continue;
    }
    if (piece.state == Piece::State::kAsking) Return(pull.peer, number, ErrorCode::kCancelled);
    RemovePiece(number, pull);
  }
  FinishIfIdle(id);
}

void Reader::FinishIfIdle(RequestId id) {
  if (const Pull& pull = pulls_.at(id); !pull.pieces.empty() || !pull.unasked.empty()) return;
  const auto ended = pulls_.extract(id);
  const Pull& pull = ended.mapped();
  if (pull.cancelled) return;
  if (pull.error != kUseSends) return destinations_.OnReadDone(id, pull.error);
  ++pulls_by_sends_;
  const FabricConfig& fabric = pull.peer->fabric();
  if (const auto skipped = fallback_lines_.Admit()) {
    events_.Warn(fabric.name, Concat("a pull from gateway ", pull.peer->address().ToString(),
                                     " fell back to sends, as one end could not register its "
                                     "memory or an RDMA read failed",
                                     *skipped));
  }
  if (!pull.peer->StartPull(id, pull.source)) destinations_.OnReadDone(id, ErrorCode::kTryAgain);
}

void Reader::Cancel(RequestId id, const Pending& pending) {
  Pull& pull = pulls_.at(id);
  pull.cancelled = true;
  pull.until_ended.push_back(pending);
  Stop(id, ErrorCode::kCancelled);
}

void Reader::AwaitCancelled(EndpointId endpoint, const Pending& pending) {
  for (auto& [id, pull] : pulls_) {
    if (pull.cancelled && pull.destination.endpoint == endpoint) {
      pull.until_ended.push_back(pending);
    }
  }
}

void Reader::Withdraw(const Mapping& destination, const Pending& pending) {
  std::vector<RequestId> ids;
  for (auto& [id, pull] : pulls_) {
    if (pull.destination.mapping.get() != &destination) continue;
    pull.until_ended.push_back(pending);
    ids.push_back(id);
  }
  for (const RequestId id : ids) Stop(id, ErrorCode::kInvalidKey);
}

void Reader::OnRouteUp(PeerGateway& peer) {
  if (peer.reads() == nullptr) return;
  const std::vector<RailAddress> rails = peer.rdma_fabric()->DescribeRails();
  peer.SendSurely(AsBytes(RailsMessage{}), std::as_bytes(std::span(rails)));
}

void Reader::OnRouteDown(const PeerGateway& peer) {
  if (lines_.erase(&peer) == 0) return;
  std::erase(to_fill_, &peer);
  for (auto& [id, pull] : pulls_) {
    if (pull.peer == &peer) pull.peer = nullptr;
  }
}

void Reader::OnRails(PeerGateway& peer, ConstBytes body) {
  if (peer.reads() == nullptr) return;
  std::vector<RailAddress> rails;
  for (RailAddress rail; rails.size() < kMaxRails && Take(body, rail);) rails.push_back(rail);
  if (!engine_->UpdatePeer(*peer.reads(), rails)) peer.Reconnect("its devices have changed");
}

void Reader::OnRailEvent(const RailEvent& event) {
  const std::string& device = event.fabric->device(event.rail).info().name;
  const std::string_view cause = event.cause.message();
  bool told = false;
  for (const auto& [serial, peer] : peers_.all()) {
    if (peer->reads() == nullptr || peer->rdma_fabric().get() != event.fabric) continue;
    if (event.peer != nullptr && peer->reads().get() != event.peer) continue;
    const auto warn = [&, &fabric = peer->fabric().name](const auto&... parts) {
      if (!std::exchange(told, true)) events_.Warn(fabric, Concat(parts...));
    };
    const std::string address = peer->address().ToString();
    switch (event.kind) {
      case RailEvent::Kind::kPathDown:
        warn("reads from gateway ", address, " avoid a path of ", device, ": ", cause);
        break;
      case RailEvent::Kind::kPathUp:
        warn("reads from gateway ", address, " use a path of ", device, " again");
        break;
      case RailEvent::Kind::kPeerFailed:
        peer->Reconnect(Concat("reading from it failed: ", cause));
        break;
      case RailEvent::Kind::kRailFailed:
        warn("rebuilding the queue pair for reads on ", device, ": ", cause);
        break;
      case RailEvent::Kind::kReadRefused:
        warn(device, " refused a read from gateway ", address, ": ", cause);
        break;
      case RailEvent::Kind::kRailRebuilt:
        OnRouteUp(*peer);
        break;
    }
  }
}

}  // namespace weft::gateway
