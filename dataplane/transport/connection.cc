#include "dataplane/transport/connection.h"

#include <algorithm>
#include <cstring>

namespace weft {
namespace {

// No sender gets this far ahead, and believing one would make all its real packets look old.
constexpr uint64_t kMaxNumberJump = uint64_t{1} << 24;

template <WireStruct T>
bool TakeWhole(ConstBytes bytes, T& out) {
  return wire::Get(bytes, out) && bytes.empty();
}

ConstBytes FirstDatagram(ConstBytes bytes, size_t datagram_size) {
  return bytes.first(std::min(datagram_size, bytes.size()));
}

// Extends `stream`, which ends the first packet of `bytes`, over the packets that continue it and
// hold nothing else. Returns how many packets it then spans.
[[gnu::noinline]] size_t ExtendStream(const wire::PacketHeader& header, uint64_t offset,
                                      ConstBytes bytes, size_t datagram_size, SplitBytes& stream) {
  size_t packets = 1;
  for (; packets * datagram_size < bytes.size(); ++packets) {
    const ConstBytes packet = FirstDatagram(bytes.subspan(packets * datagram_size), datagram_size);
    std::byte expected[wire::kStreamHeaderSize];
    wire::Put(wire::Put(wire::Put(expected, header.Later(packets)), wire::FrameType::kStream),
              offset + stream.size());
    if (packet.size() <= sizeof expected) break;
    if (std::memcmp(packet.data(), expected, sizeof expected) != 0) break;
    stream.rest += packet.size() - sizeof expected;
  }
  if (packets > 1) {
    stream.next_piece = bytes.data() + datagram_size + wire::kStreamHeaderSize;
    stream.piece_size = datagram_size - wire::kStreamHeaderSize;
    stream.stride = datagram_size;
  }
  return packets;
}

}  // namespace

Connection::Connection(const ConnectionOptions& options, ConnectionHandler& handler,
                       TransportResources& resources, Tenant& tenant, ConnectionCounters& counters,
                       Instant now)
    : options_(options),
      handler_(handler),
      counters_(counters),
      now_(now),
      last_heard_(now),
      sender_(resources, tenant, options.reliable),
      receiver_(resources, tenant, options.reliable),
      puller_(handler, resources, sender_),
      server_(handler, sender_),
      arrivals_(options.reliable),
      transmitter_(options, resources, tenant, counters, sender_, server_, arrivals_, receiver_,
                   now) {}

bool Connection::StartPull(PullId id, const PullSource& source) {
  WakeUp();
  return is_open() && puller_.Start(id, source);
}

bool Connection::CancelPull(PullId id) {
  WakeUp();
  return puller_.Remove(id);
}

void Connection::ResumePull(PullId id) {
  WakeUp();
  puller_.Resume(id);
}

void Connection::Transmit(Instant now, Link& link, const LinkAddress& to) {
  if (transmitter_.exhausted() && is_open()) state_ = ConnectionState::kBroken;
  if (!is_open() || now < transmitter_.blocked_until()) return;
  now_ = now;
  // A reliable link has no congestion control to stop a wider window from overrunning its buffers.
  puller_.RequestSlices(now, options_.reliable ? Duration::zero() : min_round_trip());
  const Transmitter::Outcome outcome = transmitter_.Transmit(now, link, to);
  deadline_ = outcome.next_due;
  if (!outcome.was_idle) return;
  // An idle connection gives back the memory that a busy spell made it take.
  sender_.Trim();
  receiver_.Trim();
  puller_.Trim();
  server_.Trim();
}

void Connection::SayGoodbye(GoodbyeReason reason, Link& link, const LinkAddress& to) {
  if (!is_open()) return;
  state_ = ConnectionState::kClosed;
  transmitter_.SendGoodbye(now_, reason, link, to);
}

// A packet that is rejected changes nothing and is not acknowledged.
[[gnu::flatten]] void Connection::Receive(Instant now, const PacketRun& run) {
  if (!is_open() || run.datagram_size == 0) return;
  if (run.is_reset) {
    if (run.connection_id == options_.remote_id) state_ = ConnectionState::kReset;
    return;
  }
  now_ = now;
  for (ConstBytes rest = run.bytes; !rest.empty() && is_open();) {
    ConstBytes first = FirstDatagram(rest, run.datagram_size);
    wire::PacketHeader header{};
    const bool plausible = wire::Get(first, header) && header.connection_id == options_.local_id &&
                           header.version() == kWireVersion &&
                           (header.flags() & wire::kReservedFlags) == 0 &&
                           header.number() < arrivals_.next_number() + kMaxNumberJump;
    size_t accepted = 0;
    if (plausible && arrivals_.IsDuplicate(header.number())) {
      counters_.duplicate_packets.Add();
    } else {
      if (plausible) accepted = ReceivePackets(header, rest, run.datagram_size);
      if (accepted == 0) counters_.rejected_packets.Add();
      // No one would send it again, so the stream or a pull would wait for ever.
      if (accepted == 0 && options_.reliable) state_ = ConnectionState::kBroken;
    }
    const size_t size = std::min(rest.size(), std::max<size_t>(accepted, 1) * run.datagram_size);
    if (accepted != 0) {
      counters_.packets_received.Add(accepted);
      counters_.bytes_received.Add(size);
    }
    rest = rest.subspan(size);
  }
  deadline_ =
      puller_.has_more_to_ask() ? Instant() : std::min(deadline_, transmitter_.DueAfterArrivals());
}

size_t Connection::ReceivePackets(const wire::PacketHeader& header, ConstBytes bytes,
                                  size_t datagram_size) {
  const ConstBytes body = FirstDatagram(bytes, datagram_size).subspan(sizeof header);
  switch (header.kind()) {
    case wire::PacketKind::kFrames:
      return ReceiveFrames(header, bytes, datagram_size);
    case wire::PacketKind::kBulk:
      return ReceiveBulk(bytes, datagram_size);
    case wire::PacketKind::kProbe:
      Accept(header, 1, /*needs_ack=*/true);
      return 1;
    case wire::PacketKind::kGoodbye: {
      GoodbyeReason reason{};
      if (!TakeWhole(body, reason)) return 0;
      Accept(header, 1, /*needs_ack=*/false);
      state_ = reason == GoodbyeReason::kRestarting ? ConnectionState::kPeerRestarting
                                                    : ConnectionState::kPeerClosed;
      return 1;
    }
    default:
      return 0;
  }
}

void Connection::Accept(const wire::PacketHeader& header, size_t packets, bool needs_ack) {
  using enum AckTracker::Urgency;
  const bool hurry = (header.flags() & wire::kAckNow) != 0;
  const AckTracker::Urgency urgency = needs_ack ? (hurry ? kNow : kSoon) : kNone;
  arrivals_.Record(now_, {header.number(), header.number() + packets}, urgency);
  last_heard_ = now_;
}

// Packets that continue one another are taken together, so a burst costs little more than its copy.
[[gnu::noinline]] size_t Connection::ReceiveBulk(ConstBytes bytes, size_t datagram_size) {
  ConstBytes payload = FirstDatagram(bytes, datagram_size);
  wire::BulkHeader first{};
  if (!wire::Get(payload, first) || payload.empty()) return 0;
  PullData data{first.offset, payload.size(), payload.data(), payload.size(), datagram_size};

  size_t packets = 1;
  const bool all_new = arrivals_.AreNewFrom(first.packet.number());
  for (; all_new && packets * datagram_size < bytes.size(); ++packets) {
    payload = FirstDatagram(bytes.subspan(packets * datagram_size), datagram_size);
    const wire::BulkHeader expected{first.packet.Later(packets), first.slice,
                                    data.offset + data.size};
    if (payload.size() <= sizeof expected) break;
    if (std::memcmp(payload.data(), &expected, sizeof expected) != 0) break;
    data.size += payload.size() - sizeof expected;
  }
  if (!puller_.OnData(first.slice, data)) return 0;
  Accept(first.packet, packets, /*needs_ack=*/true);
  return packets;
}

size_t Connection::ReceiveFrames(const wire::PacketHeader& header, ConstBytes bytes,
                                 size_t datagram_size) {
  const ConstBytes body = FirstDatagram(bytes, datagram_size).subspan(sizeof header);
  wire::Frames frames;
  if (!wire::ParseFrames(body, frames) || !transmitter_.IsPlausible(header, frames)) return 0;
  const bool has_stream = !frames.stream.empty();
  SplitBytes stream = frames.stream;
  size_t packets = 1;
  if (has_stream && bytes.size() > datagram_size && arrivals_.AreNewFrom(header.number())) {
    packets = ExtendStream(header, frames.stream_offset, bytes, datagram_size, stream);
  }
  if (has_stream && !receiver_.Accepts(frames.stream_offset, stream.size())) return 0;

  Accept(header, packets, /*needs_ack=*/has_stream || frames.credit.has_value());
  if (frames.has_ack) {
    arrivals_.OnOldestPending(frames.ack.header.oldest_pending);
    transmitter_.OnAck(now_, frames.ack);
  }
  if (frames.receipt) transmitter_.OnReceipt(now_, *frames.receipt);
  if (frames.credit) sender_.OnCredit(*frames.credit);
  const auto deliver = [this](wire::RecordKind kind, const SplitBytes& record) {
    if (kind != wire::RecordKind::kMessage) return ReceiveRecord(kind, record.front);
    handler_.OnMessage(record);
    return true;
  };
  if (has_stream && !receiver_.Receive(frames.stream_offset, stream, deliver)) {
    state_ = ConnectionState::kBroken;
  }
  return packets;
}

[[gnu::noinline]] bool Connection::ReceiveRecord(wire::RecordKind kind, ConstBytes record) {
  if (kind == wire::RecordKind::kSlice) {
    wire::Slice slice{};
    return TakeWhole(record, slice) && server_.OnSlice(slice);
  }
  if (kind == wire::RecordKind::kVerdict) {
    wire::Verdict verdict{};
    return TakeWhole(record, verdict) && puller_.OnVerdict(verdict);
  }
  uint64_t cancelled = 0;
  if (kind != wire::RecordKind::kCancelSlice || !TakeWhole(record, cancelled)) return false;
  server_.OnCancel(cancelled);
  return true;
}

}  // namespace weft
