// Departing packets: acknowledgements and the stream first, then bulk, then probes.
#include <algorithm>

#include "dataplane/transport/connection_impl.h"
#include "dataplane/transport/transmit_batch.h"

namespace weft {
namespace {

// The stream may overdraw the window by this much, so that a message does not wait behind bulk.
constexpr uint64_t kStreamAllowance = 16 * kKiB;
constexpr uint64_t kMaxWeightPerAck = 256 * kKiB;
constexpr Duration kBlockedPause = std::chrono::microseconds(100);
constexpr size_t kStreamFrameOverhead = sizeof(wire::FrameType) + sizeof(uint64_t);
constexpr size_t kPingSize = sizeof(wire::PacketHeader) + 1;  // Larger than the reset it may get.
constexpr size_t kGoodbyeCopies = 3;
// More than one Transmit() and a goodbye can use.
constexpr uint64_t kNumbersInReserve = 4096;

ConstBytes Padding(size_t size) {
  static std::byte zeros[kMaxBurstBytes];  // Not const, so that it takes no room in the binary.
  return {zeros, size};
}

}  // namespace

void Connection::Impl::Transmit(Instant now, Link& link, const LinkAddress& to) {
  if (next_number_ >= wire::kPacketNumberLimit - kNumbersInReserve && is_open()) {
    state_ = ConnectionState::kBroken;
  }
  if (!is_open() || now < blocked_until_) return;
  now_ = now;
  if (recovery_.loss_deadline() <= now) recovery_.DetectLosses(now);
  puller_.RequestSlices();
  server_.SendVerdicts();

  TransmitBatch batch;
  AddStream(batch);
  AddBulk(batch);
  bool more = !batch.has_room();
  AddProbes(batch);
  if (batch.size() != 0) link.Send(to, batch.bursts());
  for (size_t i = 0; i < batch.size(); ++i) {
    const SendOutcome outcome = batch.bursts()[i].outcome;
    OnSendOutcome(batch.record(i), outcome);
    more |= outcome != SendOutcome::kSent;
  }
  more |= server_.SendVerdicts();

  deadline_ = more ? Instant()
                   : std::min({ack_deadline(), recovery_.loss_deadline(),
                               recovery_.probe_deadline(), heartbeat_at_});
  counters_.congestion_window_bytes.Set(options_.reliable ? 0 : congestion_.window());
  counters_.datagram_size.Set(path_.datagram_size());
}

void Connection::Impl::AddStream(TransmitBatch& batch) {
  while (batch.has_room() && CanTrack(batch)) {
    const Range range = sender_.Sendable();
    const uint64_t window = WindowLeft(batch, kStreamAllowance);
    if (range.size() == 0 || window == 0) break;
    AddFramesBurst(batch, {range.begin, range.begin + std::min(range.size(), window)});
  }
  if (ack_deadline() <= now_ || (receiver_.owes_credit() && CanTrack(batch))) {
    AddFramesBurst(batch, {});
  }
}

// Sends the front of `range`, which may be empty, with any acknowledgement and credit that is owed.
void Connection::Impl::AddFramesBurst(TransmitBatch& batch, Range range) {
  std::byte* const start = batch.header_space();
  std::byte* out = start + sizeof(wire::PacketHeader);
  if (receipts_.deadline() != kNever) {
    out = receipts_.WriteFrame(now_, receiver_.delivered(), out);
  } else if (acks_.deadline() != kNever) {
    // This is the batch's first burst, so recovery_ knows of every packet before it.
    out = acks_.WriteFrame(now_, recovery_.OldestPending(next_number_), out);
  }
  const bool has_credit = receiver_.owes_credit() && CanTrack(batch);
  if (has_credit)
    out = wire::Put(wire::Put(out, wire::FrameType::kCredit), receiver_.IssueCredit());

  const size_t datagram_size = path_.datagram_size();
  const size_t room = datagram_size - kStreamFrameOverhead;
  SentBurst burst = PlanBurst(range.size() != 0 || has_credit ? Cargo::kStream : Cargo::kAckOnly,
                              range, room - (out - start), room - sizeof(wire::PacketHeader));
  burst.has_credit = has_credit;
  burst.is_resend = range.size() != 0 && sender_.is_resending();
  const wire::PacketHeader header = NumberPackets(wire::PacketKind::kFrames, burst);

  for (size_t i = 0; i < burst.packets; ++i) {
    std::byte* const after_header = wire::Put(batch.header_space(), header.Later(i));
    if (i != 0) out = after_header;
    Range payload = burst.Payload(i, i + 1);
    if (payload.size() != 0)
      out = wire::Put(wire::Put(out, wire::FrameType::kStream), payload.begin);
    batch.AddHeader(out);
    while (payload.size() != 0) {
      const ConstBytes piece = sender_.buffer().Peek(payload.begin, payload.size());
      batch.AddPayload(piece);
      payload.begin += piece.size();
    }
  }
  if (range.size() != 0) sender_.MarkSent(range.begin + burst.payload_size);
  batch.EndBurst(burst, datagram_size);
}

void Connection::Impl::AddBulk(TransmitBatch& batch) {
  // Waiting for room for a good burst costs less than sending many short ones.
  const uint64_t good_burst = std::min<uint64_t>(kMaxBurstBytes, congestion_.window() / 4);
  // However busy the stream is, bulk keeps something in flight.
  uint64_t guaranteed = recovery_.bulk_in_flight() == 0 ? good_burst : 0;
  while (server_.has_work() && batch.has_room() && CanTrack(batch)) {
    const uint64_t window = std::max(WindowLeft(batch, 0), std::exchange(guaranteed, 0));
    if (window < good_burst) return;
    std::optional<PullServer::Sendable> sendable = server_.Next();
    if (!sendable) return;
    sendable->range.end = sendable->range.begin + std::min(sendable->range.size(), window);
    AddBulkBurst(batch, *sendable);
  }
}

void Connection::Impl::AddBulkBurst(TransmitBatch& batch, const PullServer::Sendable& sendable) {
  const size_t datagram_size = path_.datagram_size();
  const size_t room = datagram_size - sizeof(wire::BulkHeader);
  SentBurst burst = PlanBurst(Cargo::kBulk, sendable.range, room, room);
  burst.slice = sendable.slice;
  burst.is_resend = sendable.is_resend;
  wire::BulkHeader header{NumberPackets(wire::PacketKind::kBulk, burst), burst.slice, burst.offset};
  for (ConstBytes rest(sendable.data, burst.payload_size); !rest.empty();) {
    const size_t size = std::min(room, rest.size());
    batch.AddHeader(wire::Put(batch.header_space(), header));
    batch.AddPayload(rest.first(size));
    rest = rest.subspan(size);
    header.packet = header.packet.Later(1);
    header.offset += size;
  }
  server_.MarkSent(burst.offset + burst.payload_size);
  batch.EndBurst(burst, datagram_size);
}

void Connection::Impl::AddProbes(TransmitBatch& batch) {
  if (const size_t size = path_.ProbeSize(); size != 0 && CanTrack(batch) && batch.has_room()) {
    path_.OnProbeSent();
    AddProbe(batch, Cargo::kMtuProbe, size);
  }
  // Anything else that asks for an acknowledgement does a ping's work.
  for (size_t i = 0; i < batch.size(); ++i) {
    if (batch.record(i).cargo != Cargo::kAckOnly) return;
  }
  if (recovery_.probe_deadline() <= now_) {
    recovery_.OnProbeTimeout();
    counters_.tail_probes.Add();
    AddProbe(batch, Cargo::kPing, kPingSize);
  } else if (heartbeat_at_ <= now_) {
    Trim();
    AddProbe(batch, Cargo::kPing, kPingSize);
  }
}

void Connection::Impl::AddProbe(TransmitBatch& batch, Cargo cargo, size_t size) {
  const SentBurst burst{.first_number = next_number_, .sent_at = now_, .cargo = cargo};
  const wire::PacketHeader header = NumberPackets(wire::PacketKind::kProbe, burst);
  batch.AddHeader(wire::Put(batch.header_space(), header));
  batch.AddPayload(Padding(size - sizeof header));
  batch.EndBurst(burst, size);
}

uint64_t Connection::Impl::WindowLeft(const TransmitBatch& batch, uint64_t allowance) const {
  if (options_.reliable) return kMaxBurstBytes;
  const uint64_t limit = congestion_.window() + allowance;
  return limit - std::min(limit, recovery_.in_flight() + batch.weight());
}

bool Connection::Impl::CanTrack(const TransmitBatch& batch) const {
  return recovery_.room() > batch.size();
}

// Fits as much of `range` as one burst holds.
SentBurst Connection::Impl::PlanBurst(Cargo cargo, Range range, size_t first_payload,
                                      size_t later_payload) const {
  SentBurst burst{.first_number = next_number_,
                  .sent_at = now_,
                  .offset = range.begin,
                  .first_payload = static_cast<uint16_t>(first_payload),
                  .later_payload = static_cast<uint16_t>(later_payload),
                  .cargo = cargo};
  if (range.size() > first_payload && path_.allows_bursts(now_)) {
    const uint64_t wanted = 1 + (range.size() - first_payload + later_payload - 1) / later_payload;
    const size_t on_wire = path_.datagram_size() + options_.trailer_size;
    burst.packets = std::min({wanted, kMaxBurstDatagrams, kMaxBurstBytes / on_wire});
  }
  burst.payload_size = std::min(range.size(), first_payload + (burst.packets - 1) * later_payload);
  return burst;
}

// Returns the first packet's header. The peer is asked to answer at once a few times in a window,
// and otherwise waits for something to send its acknowledgement with.
wire::PacketHeader Connection::Impl::NumberPackets(wire::PacketKind kind, const SentBurst& burst) {
  if (burst.has_data()) weight_since_ack_request_ += burst.Weight(0, burst.packets);
  const uint64_t weight_per_ack =
      options_.reliable ? kMaxWeightPerAck : std::min(congestion_.window() / 4, kMaxWeightPerAck);
  const bool ack_now =
      kind == wire::PacketKind::kProbe ||
      (burst.has_data() && (burst.is_resend || weight_since_ack_request_ >= weight_per_ack));
  if (ack_now) weight_since_ack_request_ = 0;
  next_number_ += burst.packets;
  return wire::PacketHeader::Make(options_.version, kind, ack_now ? wire::kAckNow : 0,
                                  burst.first_number, options_.remote_id);
}

void Connection::Impl::OnSendOutcome(const SentBurst& burst, SendOutcome outcome) {
  if (outcome == SendOutcome::kSent) {
    counters_.packets_sent.Add(burst.packets);
    counters_.bytes_sent.Add(burst.size);
    if (options_.reliable) return OnSentReliably(burst);
    if (burst.is_resend) {
      counters_.packets_retransmitted.Add(burst.packets);
      counters_.bytes_retransmitted.Add(burst.size);
    }
    if (burst.cargo == Cargo::kAckOnly) return;
    recovery_.OnSent(burst);
    heartbeat_at_ = After(now_, options_.heartbeat_interval);
    if (!burst.has_data()) return;
    path_.OnDataSent(now_);
    peak_in_flight_ = recovery_.in_flight();
    return;
  }
  // The burst may have had a receipt, and no later packet of the peer's need call for another.
  if (options_.reliable) receipts_.Owe(now_);
  if (outcome == SendOutcome::kBadMemory && burst.cargo == Cargo::kBulk) {
    server_.OnUnreadable(burst.slice);
    return;
  }
  Requeue(burst, 0, burst.packets);
  if (burst.cargo == Cargo::kMtuProbe) path_.OnProbeUnsent();
  if (outcome == SendOutcome::kTooLarge && burst.datagram_size > wire::kMinDatagramSize) {
    path_.OnTooLarge(burst.datagram_size);
  } else {
    blocked_until_ = now_ + kBlockedPause;
  }
}

void Connection::Impl::OnSentReliably(const SentBurst& burst) {
  if (burst.cargo == Cargo::kAckOnly) return;
  receipts_.OnSent(now_, burst.first_number + burst.packets);
  heartbeat_at_ = After(now_, options_.heartbeat_interval);
  if (burst.cargo == Cargo::kBulk)
    server_.OnAcknowledged(burst.slice, burst.Payload(0, burst.packets));
}

void Connection::Impl::Trim() {
  sender_.Trim();
  receiver_.Trim();
  puller_.Trim();
  server_.Trim();
  recovery_.Trim();
}

void Connection::Impl::SayGoodbye(GoodbyeReason reason, Link& link, const LinkAddress& to) {
  if (!is_open()) return;
  state_ = ConnectionState::kClosed;
  TransmitBatch batch;
  // The peer may be waiting to hear that its last messages arrived.
  if (ack_deadline() != kNever) AddFramesBurst(batch, {});
  for (size_t copy = 0; copy < kGoodbyeCopies; ++copy) {
    const SentBurst burst{.first_number = next_number_};
    const wire::PacketHeader header = NumberPackets(wire::PacketKind::kGoodbye, burst);
    batch.AddHeader(wire::Put(wire::Put(batch.header_space(), header), reason));
    batch.EndBurst(burst, wire::kMinDatagramSize);
  }
  link.Send(to, batch.bursts());
}

}  // namespace weft
