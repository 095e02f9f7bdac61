// Arriving packets. One that is rejected changes nothing and is not acknowledged.
#include <algorithm>

#include "dataplane/transport/connection_impl.h"

namespace weft {
namespace {

// No sender gets this far ahead, and believing one would make all its real packets look old.
constexpr uint64_t kMaxNumberJump = uint64_t{1} << 24;

template <WireStruct T>
bool TakeWhole(ConstBytes bytes, T& out) {
  return Take(bytes, out) && bytes.empty();
}

ConstBytes FirstDatagram(ConstBytes bytes, size_t datagram_size) {
  return bytes.first(std::min(datagram_size, bytes.size()));
}

size_t SizeAsBurst(const SentBurst& burst) { return burst.packets > 1 ? burst.size : 0; }

}  // namespace

void Connection::Impl::Receive(Instant now, const PacketRun& run) {
  if (!is_open() || run.datagram_size == 0) return;
  if (run.is_reset) {
    if (run.connection_id == options_.remote_id) state_ = ConnectionState::kReset;
    return;
  }
  now_ = now;
  WakeUp();
  for (ConstBytes rest = run.bytes; !rest.empty() && is_open();) {
    ConstBytes first = FirstDatagram(rest, run.datagram_size);
    wire::PacketHeader header{};
    const bool plausible = Take(first, header) && header.connection_id == options_.local_id &&
                           header.version() == options_.version &&
                           (header.flags() & wire::kReservedFlags) == 0 &&
                           header.number() < next_arrival() + kMaxNumberJump;
    size_t accepted = 0;
    if (plausible && acks_.IsDuplicate(header.number())) {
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
}

size_t Connection::Impl::ReceivePackets(const wire::PacketHeader& header, ConstBytes bytes,
                                        size_t datagram_size) {
  const ConstBytes body = FirstDatagram(bytes, datagram_size).subspan(sizeof header);
  switch (header.kind()) {
    case wire::PacketKind::kFrames:
      return ReceiveFrames(header, body);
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

void Connection::Impl::Accept(const wire::PacketHeader& header, size_t packets, bool needs_ack) {
  using enum AckTracker::Urgency;
  const bool hurry = (header.flags() & wire::kAckNow) != 0;
  const AckTracker::Urgency urgency = needs_ack ? (hurry ? kNow : kSoon) : kNone;
  if (options_.reliable) {
    receipts_.Record(now_, header.number() + packets, urgency);
  } else {
    acks_.Record(now_, {header.number(), header.number() + packets}, urgency);
  }
  last_heard_ = now_;
}

// Packets that continue one another are taken together, so a burst costs little more than its copy.
size_t Connection::Impl::ReceiveBulk(ConstBytes bytes, size_t datagram_size) {
  ConstBytes payload = FirstDatagram(bytes, datagram_size);
  wire::BulkHeader first{};
  if (!Take(payload, first) || payload.empty()) return 0;
  PullData data{first.offset, payload.size(), payload.data(), payload.size(), datagram_size};

  size_t packets = 1;
  const bool all_new = first.packet.number() >= acks_.next_number();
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

size_t Connection::Impl::ReceiveFrames(const wire::PacketHeader& header, ConstBytes body) {
  wire::Frames frames;
  if (!wire::ParseFrames(body, frames) || !FitsLink(header, frames)) return 0;
  const bool has_stream = !frames.stream.empty();
  if (has_stream && !receiver_.Accepts(frames.stream_offset, frames.stream.size())) return 0;

  Accept(header, 1, /*needs_ack=*/has_stream || frames.credit.has_value());
  if (frames.has_ack) ReceiveAck(frames.ack);
  if (frames.receipt) ReceiveReceipt(*frames.receipt);
  if (frames.credit) sender_.OnCredit(*frames.credit);
  if (has_stream) {
    receiver_.Store(frames.stream_offset, frames.stream);
    const bool sound = receiver_.Drain([this](wire::RecordKind kind, ConstBytes record) {
      if (kind != wire::RecordKind::kMessage) return ReceiveRecord(kind, record);
      handler_.OnMessage(record);
      return true;
    });
    if (!sound) state_ = ConnectionState::kBroken;
  }
  return 1;
}

// Whether any acknowledgement is of this link's kind, and names only what was sent.
bool Connection::Impl::FitsLink(const wire::PacketHeader& header,
                                const wire::Frames& frames) const {
  if (frames.receipt) {
    return options_.reliable && frames.receipt->next_number <= next_number_ &&
           frames.receipt->delivered <= sender_.Sendable().begin;
  }
  return !frames.has_ack || (!options_.reliable && frames.ack.header.largest < next_number_ &&
                             frames.ack.header.oldest_pending <= header.number());
}

void Connection::Impl::ReceiveReceipt(const wire::Receipt& receipt) {
  if (receipts_.OnReceipt(now_, receipt)) {
    last_acknowledged_ = now_;
    counters_.smoothed_rtt_ns.Set(receipts_.smoothed_rtt().count());
  }
  if (receipt.delivered > sender_.acknowledged()) {
    sender_.OnAcknowledged({sender_.acknowledged(), receipt.delivered});
  }
}

bool Connection::Impl::ReceiveRecord(wire::RecordKind kind, ConstBytes record) {
  if (kind == wire::RecordKind::kSlice) {
    wire::Slice slice{};
    return TakeWhole(record, slice) && server_.OnSlice(slice);
  }
  if (kind == wire::RecordKind::kVerdict) {
    wire::Verdict verdict{};
    return TakeWhole(record, verdict) && puller_.OnVerdict(verdict);
  }
  uint64_t cancelled = 0;
  if (!TakeWhole(record, cancelled)) return false;
  server_.OnCancel(cancelled);
  return true;
}

void Connection::Impl::ReceiveAck(const wire::Ack& ack) {
  acks_.OnOldestPending(ack.header.oldest_pending);
  if (ack.header.largest >= recovery_.acknowledged_end()) last_acknowledged_ = now_;
  const Duration rtt = recovery_.OnAck(now_, ack);
  if (rtt != Duration::zero()) {
    congestion_.OnRtt(now_, rtt);
    counters_.smoothed_rtt_ns.Set(recovery_.smoothed_rtt().count());
  }
  recovery_.DetectLosses(now_);
  congestion_.Review(now_, next_number_);
}

void Connection::Impl::OnAcknowledged(const SentBurst& burst, size_t first, size_t last) {
  if (burst.cargo == Cargo::kMtuProbe) path_.OnProbeAcknowledged(burst.size);
  if (!burst.has_data()) return;
  if (burst.cargo == Cargo::kStream) {
    sender_.OnAcknowledged(burst.Payload(first, last));
  } else {
    server_.OnAcknowledged(burst.slice, burst.Payload(first, last));
  }
  path_.OnDataAcknowledged(burst.SizeOf(first), SizeAsBurst(burst));
  congestion_.OnAcknowledged(burst.first_number + first, burst.Weight(first, last),
                             peak_in_flight_);
}

void Connection::Impl::OnLost(const SentBurst& burst, size_t first, size_t last) {
  if (burst.cargo == Cargo::kMtuProbe) path_.OnProbeLost(burst.size);
  if (!burst.has_data()) return;
  Requeue(burst, first, last);
  counters_.packets_lost.Add(last - first);
  const uint64_t number = burst.first_number + first;
  if (path_.OnDataLost(now_, burst.SizeOf(first), SizeAsBurst(burst), number, next_number_)) {
    counters_.black_holes.Add();
  }
  congestion_.OnLost(number, burst.Weight(first, last));
}

// It is bytes that are sent again, not packets, so they are cut to whatever size is right by then.
void Connection::Impl::Requeue(const SentBurst& burst, size_t first, size_t last) {
  if (burst.has_credit && first == 0) receiver_.OnCreditLost();
  if (burst.cargo == Cargo::kStream) sender_.OnLost(burst.Payload(first, last));
  if (burst.cargo == Cargo::kBulk) server_.OnLost(burst.slice, burst.Payload(first, last));
}

}  // namespace weft
