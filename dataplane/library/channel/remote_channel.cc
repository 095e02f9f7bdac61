#include "dataplane/library/channel/remote_channel.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace weft {
namespace {

using std::chrono::milliseconds;

// Numbers start just below the wrap, so that every channel crosses it at once and no rare path
// hides there.
constexpr uint32_t kFirstSequence = 0xffffff00;
// Replies and pieces may exceed the window by this, so that they never wait behind messages.
constexpr size_t kReservedRoom = 2 * kKiB;
// The gateway takes a longer record from the outbox, which saves a copy but costs it cache misses.
constexpr size_t kLongestCopied = 1 * kKiB;
// A sender of long messages asks for a window that holds this many, so that they overlap.
constexpr size_t kMessagesInWindow = 4;
constexpr Duration kFirstProbe = milliseconds(20);
constexpr Duration kLongestProbe = milliseconds(1000);
constexpr Duration kAcknowledgeDelay = milliseconds(10);
// A peer that has been silent for this long loses its credit to the others.
constexpr Duration kCreditLifetime = milliseconds(500);

// ChannelHeader::flags.
constexpr uint8_t kPressureBits = 3;
constexpr uint8_t kAcknowledgeNow = 4;  // On data.
constexpr uint8_t kWantsCredit = 4;     // On a signal: `wanted` counts.
constexpr uint8_t kProbe = 8;           // On a signal: say whether you have all before `sequence`.
constexpr uint8_t kAnswer = 16;         // On a signal: the reply to a probe.
constexpr uint8_t kReplay = 32;         // On a signal: my route broke, so send again.
constexpr uint8_t kRefused = 64;        // On a signal: I have given you up for good.

struct Signal {
  uint32_t window;
  uint32_t replay_round;
  uint32_t probed_sequence;  // With kAnswer, this and the round repeat those of the probe.
  uint32_t probed_round;
  uint32_t wanted;  // With kWantsCredit, the sender has messages that need such a window.
};

// What a record takes of the peer's ring, and so of the window.
constexpr size_t Cost(size_t size) { return RingMemory::Footprint(sizeof(ChannelHeader) + size); }

// What begins within the window may end this far beyond it.
constexpr size_t kOvershoot = Cost(kMaxChannelPayload);

static_assert(MessageHead::kMaxBytes + kPartBytes <= kMaxChannelPayload);
static_assert(Credit::kMost + kReservedRoom + kOvershoot <= OutboxLayout::kMaxChannelBytes);

}  // namespace

RemoteChannel::RemoteChannel(PeerState& peer, EndpointId peer_id, LibraryRoute& route,
                             LibraryRoutes& routes, UplinkWriter& uplink, CreditPools& credits,
                             Self self)
    : peer_(peer),
      peer_id_(peer_id),
      route_(route),
      routes_(routes),
      uplink_(uplink),
      self_(self),
      chain_{.gateway = route.gateway, .peer = peer_id},
      acknowledged_(kFirstSequence),
      transmitted_(kFirstSequence),
      next_(kFirstSequence),
      flushed_(kFirstSequence),
      probe_interval_(kFirstProbe),
      expected_(kFirstSequence),
      expected_as_told_(kFirstSequence),
      credit_(credits) {
  route_.channels.emplace(peer_id_, this);
}

RemoteChannel::~RemoteChannel() {
  uplink_.outbox().Clear(chain_);
  uplink_.Unschedule(*this);
  routes_.RemoveChannel(route_, peer_id_);
}

[[gnu::noinline]] void RemoteChannel::Watch() { routes_.Open(route_); }

[[gnu::noinline]] bool RemoteChannel::Introduce() {
  const ConstBytes name = std::as_bytes(std::span(self_.name));
  introduced_ = uplink_.outbox().HasRoom(chain_, sizeof kRecordsVersion + name.size());
  if (!introduced_) return false;
  Keep(RecordKind::kName, AsBytes(kRecordsVersion), name);
  uplink_.Schedule(*this);
  return true;
}

void RemoteChannel::AskForCredit() {
  if (std::exchange(bytes_since_asking_, 0) != 0) Owe(kProbe);
}

bool RemoteChannel::MaySend(size_t size, size_t beyond_window) {
  if (route_.id == 0) [[unlikely]] {
    Watch();
    return false;
  }
  if (!introduced_ && !Introduce()) return false;
  if (transmitted_ != next_ && (!CatchUp() || transmitted_ != next_)) return false;
  if (in_flight_bytes_ >= window_ + beyond_window || !uplink_.outbox().HasRoom(chain_, size)) {
    AskForCredit();
    return false;
  }
  return uplink_.ring().Reserve(sizeof(ChannelHeader) + size) != nullptr;
}

bool RemoteChannel::HasRoom(size_t size) { return MaySend(size, 0); }

[[gnu::flatten]] bool RemoteChannel::TrySend(RecordKind kind, Pressure tolerated, ConstBytes head,
                                             ConstBytes rest) {
  const size_t beyond_window = tolerated == Pressure::kStop ? kReservedRoom : 0;
  if (their_pressure_ > tolerated || !MaySend(head.size() + rest.size(), beyond_window)) {
    return false;
  }
  RemoteChannel::SendPart(kind, head, rest);
  return true;
}

Channel::Fit RemoteChannel::FitOf(uint64_t size) {
  if (!MaySend(0, 0)) return Fit::kLater;
  const size_t parts = RoundUp(size, kPartBytes) / kPartBytes;
  const size_t cost = size + parts * Cost(kCacheLine);
  if (2 * cost > window_ && kMessagesInWindow * cost > wanted_) {
    wanted_ = kMessagesInWindow * cost;
    Owe(kWantsCredit);
  }
  if (cost > window_ + kOvershoot) return Fit::kAsEnvelope;
  if (in_flight_bytes_ + cost > window_ + kOvershoot || !uplink_.outbox().HasRoom(chain_, cost)) {
    AskForCredit();
    // Other peers may hold the outbox for ever.
    return acknowledged_ == next_ ? Fit::kAsEnvelope : Fit::kLater;
  }
  // A part that stayed behind would arrive only once the program polls again.
  const size_t in_ring = parts * Cost(sizeof(KeptRecord)) + Cost(kLongestCopied);
  return uplink_.ring().Reserve(in_ring) != nullptr ? Fit::kNow : Fit::kLater;
}

void RemoteChannel::SendPart(RecordKind kind, ConstBytes head, ConstBytes rest) {
  Keep(kind, head, rest);
  TransmitNext();
  uplink_.WakeGateway();
}

bool RemoteChannel::TryKeep(RecordKind kind, Pressure tolerated, ConstBytes head, ConstBytes rest) {
  if (TrySend(kind, tolerated, head, rest)) return true;
  if (their_pressure_ > tolerated || kept_bytes_ >= std::max(window_, Credit::kLargestShare) ||
      (!introduced_ && !Introduce()) ||
      !uplink_.outbox().HasRoom(chain_, head.size() + rest.size())) {
    return false;
  }
  Keep(kind, head, rest);
  uplink_.Schedule(*this);
  return true;
}

void RemoteChannel::Keep(RecordKind kind, ConstBytes head, ConstBytes rest) {
  const OutboxRecord record{.size = static_cast<uint16_t>(head.size() + rest.size()),
                            .kind = static_cast<uint8_t>(kind),
                            .acknowledged = expected_};
  const OutboxPosition at = uplink_.outbox().Append(chain_, next_, record, head, rest);
  if (transmitted_ == next_) transmitted_at_ = at;
  kept_.Append() = {record.size, kind};
  kept_bytes_ += Cost(record.size);
  ++next_;
}

ChannelHeader RemoteChannel::Header(uint8_t kind, uint8_t flags) const {
  return {.route = route_.id,
          .kind = kind,
          .flags = static_cast<uint8_t>(flags | static_cast<uint8_t>(our_pressure_)),
          .peer = peer_id_,
          .sequence = transmitted_,
          .acknowledged = expected_};
}

bool RemoteChannel::TransmitNext() {
  const RecordKind kind = kept_[transmitted_ - acknowledged_].kind;
  const size_t size = kept_[transmitted_ - acknowledged_].size;
  Outbox& outbox = uplink_.outbox();
  const size_t since_asking = bytes_since_asking_ + Cost(size);
  const bool ask = since_asking >= window_ / 4;
  const auto header = [&] { return Header(static_cast<uint8_t>(kind), ask ? kAcknowledgeNow : 0); };
  RingWriter& ring = uplink_.ring();
  const bool written =
      size <= kLongestCopied
          ? ring.WriteMade(UplinkKind::kData, header, outbox.Read(transmitted_at_, size))
          : ring.WriteMade(UplinkKind::kKept, header,
                           AsBytes(KeptRecord{chain_.slot, transmitted_at_}));
  if (!written) return false;
  bytes_since_asking_ = ask ? 0 : since_asking;
  expected_as_told_ = expected_;
  transmitted_at_ = outbox.Next(transmitted_at_, size);
  in_flight_bytes_ += Cost(size);
  ++transmitted_;
  return true;
}

void RemoteChannel::Owe(uint8_t flags) {
  signal_owed_ = true;
  owed_flags_ |= flags;
  uplink_.Schedule(*this);
}

[[gnu::noinline]] bool RemoteChannel::CatchUp() {
  // Nothing is lost by stopping here, because OnRouteUp starts over.
  if (route_.id == 0) return true;
  while (transmitted_ != next_ && (flushing_ || in_flight_bytes_ < window_ + kReservedRoom)) {
    if (!TransmitNext()) return false;
  }
  if (transmitted_ != next_) AskForCredit();
  flushing_ = false;
  if (!signal_owed_) return true;
  const Signal signal{std::max(credit_.bytes(), kFirstWindow), replay_round_, probed_sequence_,
                      probed_round_, wanted_};
  if (!uplink_.ring().Write(UplinkKind::kSignal, Header(0, owed_flags_), AsBytes(signal))) {
    return false;
  }
  signal_owed_ = false;
  owed_flags_ = 0;
  expected_as_told_ = expected_;
  return true;
}

void RemoteChannel::Rewind() {
  ++replay_round_;
  transmitted_ = acknowledged_;
  transmitted_at_ = chain_.front;
  in_flight_bytes_ = 0;
  flush_sent_ = false;
  uplink_.Schedule(*this);
}

void RemoteChannel::RestartProbes() {
  probe_interval_ = kFirstProbe;
  next_probe_ = kNever;
}

[[gnu::always_inline]] inline void RemoteChannel::OnHeader(ChannelListener& listener,
                                                           const ChannelHeader& header) {
  if (!in_touch_) [[unlikely]] {
    in_touch_ = true;
    listener.OnPeerHeard(peer_);
  }
  if ((header.flags & kResent) == 0) [[likely]] {
    their_pressure_ =
        std::min(static_cast<Pressure>(header.flags & kPressureBits), Pressure::kStop);
  }
  if (SequenceBefore(acknowledged_, header.acknowledged)) OnAcknowledged(header.acknowledged);
}

[[gnu::noinline]] void RemoteChannel::OnAcknowledged(uint32_t until) {
  if (SequenceBefore(next_, until)) return;
  OutboxPosition front = chain_.front;
  for (; acknowledged_ != until; ++acknowledged_, kept_.PopFront()) {
    const size_t size = kept_.front().size;
    front = uplink_.outbox().Next(front, size);
    kept_bytes_ -= Cost(size);
    if (SequenceBefore(acknowledged_, transmitted_)) in_flight_bytes_ -= Cost(size);
  }
  uplink_.outbox().Release(chain_, {front, acknowledged_});
  if (SequenceBefore(flushed_, acknowledged_)) flushed_ = acknowledged_;
  // The gateway may have sent records that we had not.
  if (SequenceBefore(transmitted_, acknowledged_)) {
    transmitted_ = acknowledged_;
    transmitted_at_ = front;
  }
  if (transmitted_ != next_) uplink_.Schedule(*this);
  RestartProbes();
}

[[gnu::noinline]] void RemoteChannel::RenewCredit() {
  credit_.Renew(Now(), route_.round_trip);
  Owe(0);
}

bool RemoteChannel::OnData(ChannelListener& listener, const ChannelHeader& header,
                           ConstBytes record) {
  OnHeader(listener, header);
  credit_.CountArrived(Cost(record.size()));
  if ((header.flags & kAcknowledgeNow) != 0) RenewCredit();
  // This one is a duplicate or follows a loss. The sender's probe sorts out both.
  if (header.sequence != expected_) return true;
  ++expected_;
  heard_ = true;
  return listener.OnRecord(peer_, route_.transport, static_cast<RecordKind>(header.kind), record);
}

void RemoteChannel::Refuse(RingWriter& ring, ChannelHeader signal) {
  if ((signal.flags & kProbe) == 0) return;
  signal.flags = kRefused;
  // If the ring is full, the peer probes again.
  std::ignore = ring.Write(UplinkKind::kSignal, signal);
}

void RemoteChannel::OnSignal(ChannelListener& listener, const ChannelHeader& header,
                             ConstBytes payload) {
  if ((header.flags & kRefused) != 0) {
    listener.OnPeerLost(peer_,
                        {ErrorCode::kPeerGone, "it is closing, or has given up on this endpoint"});
    return;
  }
  Signal signal{};
  if (!Take(payload, signal)) {
    listener.OnPeerLost(peer_, {ErrorCode::kProtocolError, "it sent a short acknowledgement"});
    return;
  }
  OnHeader(listener, header);
  window_ = std::clamp(signal.window, kFirstWindow, Credit::kMost);
  if ((owed_flags_ & kWantsCredit) == 0) wanted_ = 0;
  if ((header.flags & kWantsCredit) != 0) {
    heard_ = true;
    credit_.NoteWanted(signal.wanted);
    RenewCredit();
  }
  if (transmitted_ != next_) uplink_.Schedule(*this);
  if ((header.flags & kProbe) != 0) {
    probed_sequence_ = header.sequence;
    probed_round_ = signal.replay_round;
    Owe(kAnswer);
  }
  // A probe travels behind the records that it asks about, so what it finds missing is lost.
  const bool lost = (header.flags & kAnswer) != 0 && signal.probed_round == replay_round_ &&
                    SequenceBefore(acknowledged_, signal.probed_sequence);
  if (lost || (header.flags & kReplay) != 0) Rewind();
}

void RemoteChannel::CountEarlySends() {
  const size_t slot = static_cast<size_t>(transport()) % EndpointCounters::kTransportSlots;
  auto& sends = self_.counters.traffic[slot][static_cast<size_t>(Operation::kSend)];
  sends.operations.Add(std::exchange(uncounted_sends_, 0));
  sends.bytes.Add(std::exchange(uncounted_bytes_, 0));
}

void RemoteChannel::OnRouteUp() {
  CountEarlySends();
  RestartProbes();
  if (!introduced_ && expected_ == kFirstSequence) return;
  Rewind();
  Owe(kReplay);
}

void RemoteChannel::OnRouteFailed(ChannelListener& listener, const Status& cause) {
  in_touch_ = false;
  listener.OnPeerUnreachable(peer_, cause);
}

void RemoteChannel::OnPeerGone(ChannelListener& listener, const ChannelHeader& header) {
  if ((header.flags & kMayHaveLostRecords) == 0) return listener.OnPeerLost(peer_, PeerGone());
  listener.OnPeerLostInDoubt(peer_, expected_ != kFirstSequence);
}

void RemoteChannel::SetPressure(Pressure pressure) {
  our_pressure_ = pressure;
  Owe(0);
}

void RemoteChannel::OnFlushed(const ChannelHeader& header) {
  if (SequenceBefore(flushed_, header.sequence) && !SequenceBefore(next_, header.sequence)) {
    flushed_ = header.sequence;
  }
  flush_sent_ = false;
}

bool RemoteChannel::HasUnread() const {
  for (size_t i = 0; i < kept_.size(); ++i) {
    if (CarriesMessage(kept_[i].kind)) return true;
  }
  return false;
}

bool RemoteChannel::Flush() {
  CountEarlySends();
  if (expected_as_told_ != expected_ && connected()) Owe(0);
  return HasPassed(next_);
}

bool RemoteChannel::HasPassed(uint32_t mark) {
  if (!SequenceBefore(flushed_, mark)) return true;
  Watch();
  if (transmitted_ != next_) {
    flushing_ = true;
    // Catching up counts as work, so with no route it would keep a waiting thread from sleeping.
    if (connected()) uplink_.Schedule(*this);
  }
  if (route_.id != 0 && !flush_sent_ && transmitted_ == next_) {
    // The peer may not be polling, so its gateway is asked in its place.
    ChannelHeader header = Header(0, 0);
    header.acknowledged = acknowledged_;
    flush_sent_ = uplink_.ring().Write(UplinkKind::kFlush, header);
    uplink_.WakeGateway();
  }
  return false;
}

Instant RemoteChannel::Tick(Instant now, bool in_use) {
  if (std::exchange(heard_, false)) last_heard_ = now;
  if (credit_.bytes() != 0 && now - last_heard_ > kCreditLifetime && credit_.Lapse()) Owe(0);
  Instant due = kNever;
  if (expected_as_told_ != expected_ && route_.id != 0) {
    Owe(0);
    due = now + kAcknowledgeDelay;
  }
  if (!in_use && acknowledged_ == next_) {
    RestartProbes();
    return due;
  }

  if (route_.id == 0) {
    if (in_use || now - route_.failed_at >= kLongestProbe) Watch();
    return std::min(due, now + kLongestProbe);
  }
  // A probe finds lost records, lost credit, and a death whose news was lost.
  if (now >= next_probe_) {
    Owe(kProbe);
    flush_sent_ = false;
    probe_interval_ = std::min(2 * probe_interval_, kLongestProbe);
    next_probe_ = kNever;
  }
  if (next_probe_ == kNever) next_probe_ = now + probe_interval_;
  return std::min(due, next_probe_);
}

}  // namespace weft
