#include "dataplane/transport/transmitter.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "dataplane/transport/transmit_batch.h"

namespace weft {
namespace {

// The stream may overdraw the window by this much, so that a message does not wait behind bulk.
constexpr uint64_t kStreamAllowance = 16 * kKiB;
// However large the window is, an acknowledgement is asked for this often, which frees buffers.
constexpr uint64_t kMaxWeightPerAck = 256 * kKiB;
// The link gives no sign when its queue has room again, so a refused burst is tried after this.
constexpr Duration kBlockedPause = std::chrono::microseconds(100);
constexpr size_t kStreamFrameOverhead = sizeof(wire::FrameType) + sizeof(uint64_t);
// A reset answers only a packet that is larger than itself.
constexpr size_t kPingSize = sizeof(wire::PacketHeader) + 1;
// A goodbye is never acknowledged, so it is repeated against loss.
constexpr size_t kGoodbyeCopies = 3;

size_t SizeAsBurst(const SentBurst& burst) { return burst.packets > 1 ? burst.size : 0; }

}  // namespace

Transmitter::Transmitter(const ConnectionOptions& options, TransportResources& resources,
                         ConnectionCounters& counters, StreamSender& sender, PullServer& server,
                         ReceivedPackets& arrivals, StreamReceiver& receiver, Instant now)
    : options_(options),
      resources_(resources),
      counters_(counters),
      sender_(sender),
      server_(server),
      arrivals_(arrivals),
      receiver_(receiver),
      heartbeat_at_(After(now, options.heartbeat_interval)),
      last_acknowledged_(now),
      recovery_(*this),
      path_(options.max_datagram_size, /*is_known=*/options.reliable, options.trailer_size) {}

Transmitter::Outcome Transmitter::Transmit(Instant now, Link& link, const LinkAddress& to) {
  now_ = now;
  if (recovery_.loss_deadline() <= now) recovery_.DetectLosses(now);
  server_.SendVerdicts();

  TransmitBatch batch(resources_);
  AddStream(batch);
  AddBulk(batch);
  bool more = !batch.has_room();
  const bool was_idle = AddProbes(batch);
  if (batch.size() != 0) link.Send(to, batch.bursts());
  for (size_t i = 0; i < batch.size(); ++i) {
    const SendOutcome outcome = batch.bursts()[i].outcome;
    OnSendOutcome(batch.record(i), outcome);
    more |= outcome != SendOutcome::kSent;
  }
  more |= server_.SendVerdicts();

  counters_.congestion_window_bytes.Set(options_.reliable ? 0 : congestion_.window());
  counters_.datagram_size.Set(path_.datagram_size());
  return {more ? Instant()
               : std::min({arrivals_.deadline(), recovery_.loss_deadline(),
                           recovery_.probe_deadline(), heartbeat_at_}),
          was_idle};
}

void Transmitter::AddStream(TransmitBatch& batch) {
  while (batch.has_room() && CanTrack(batch)) {
    const Range range = sender_.Sendable();
    const uint64_t window = WindowLeft(batch, kStreamAllowance);
    if (range.size() == 0 || window == 0) break;
    AddFramesBurst(batch, {range.begin, range.begin + std::min(range.size(), window)});
  }
  if (arrivals_.deadline() <= now_ || (receiver_.owes_credit() && CanTrack(batch))) {
    AddFramesBurst(batch, {});
  }
}

// Sends the front of `range`, which may be empty, with any acknowledgement and credit that is owed.
void Transmitter::AddFramesBurst(TransmitBatch& batch, Range range) {
  std::byte* const start = batch.space();
  std::byte* out = start + sizeof(wire::PacketHeader);
  if (arrivals_.deadline() != kNever) {
    // This is the batch's first burst, so recovery_ knows of every packet before it.
    out = arrivals_.WriteFrame(now_, receiver_.delivered(), recovery_.OldestPending(next_number_),
                               out);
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

  wire::Put(start, header);
  for (size_t i = 0; range.size() != 0 && i < burst.packets; ++i) {
    if (i != 0) out = wire::Put(out, header.Later(i));
    const Range payload = burst.Payload(i, i + 1);
    out = wire::Put(wire::Put(out, wire::FrameType::kStream), payload.begin);
    out = sender_.buffer().CopyOut(payload.begin, payload.size(), out);
  }
  if (range.size() != 0) sender_.MarkSent(range.begin + burst.payload_size);
  batch.EndBurst(burst, out, datagram_size);
}

void Transmitter::AddBulk(TransmitBatch& batch) {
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

void Transmitter::AddBulkBurst(TransmitBatch& batch, const PullServer::Sendable& sendable) {
  const size_t datagram_size = path_.datagram_size();
  const size_t room = datagram_size - sizeof(wire::BulkHeader);
  SentBurst burst = PlanBurst(Cargo::kBulk, sendable.range, room, room);
  burst.slice = sendable.slice;
  burst.is_resend = sendable.is_resend;
  std::byte* const start = batch.space();
  if (!server_.Read({burst.offset, burst.payload_size, start + sizeof(wire::BulkHeader), room,
                     datagram_size}))
    return;
  const wire::PacketHeader header = NumberPackets(wire::PacketKind::kBulk, burst);
  for (size_t i = 0; i < burst.packets; ++i) {
    wire::Put(start + i * datagram_size,
              wire::BulkHeader{header.Later(i), burst.slice, burst.offset + i * room});
  }
  batch.EndBurst(burst, start + burst.packets * sizeof(wire::BulkHeader) + burst.payload_size,
                 datagram_size);
}

bool Transmitter::AddProbes(TransmitBatch& batch) {
  if (const size_t size = path_.ProbeSize(); size != 0 && CanTrack(batch) && batch.has_room()) {
    path_.OnProbeSent();
    AddProbe(batch, Cargo::kMtuProbe, size);
  }
  // Anything else that asks for an acknowledgement does a ping's work.
  for (size_t i = 0; i < batch.size(); ++i) {
    if (batch.record(i).cargo != Cargo::kAckOnly) return false;
  }
  if (recovery_.probe_deadline() <= now_) {
    recovery_.OnProbeTimeout();
    counters_.tail_probes.Add();
    AddProbe(batch, Cargo::kPing, kPingSize);
  } else if (heartbeat_at_ <= now_) {
    recovery_.Trim();
    AddProbe(batch, Cargo::kPing, kPingSize);
    return true;
  }
  return false;
}

void Transmitter::AddProbe(TransmitBatch& batch, Cargo cargo, size_t size) {
  const SentBurst burst{.first_number = next_number_, .sent_at = now_, .cargo = cargo};
  const wire::PacketHeader header = NumberPackets(wire::PacketKind::kProbe, burst);
  std::memset(wire::Put(batch.space(), header), 0, size - sizeof header);
  batch.EndBurst(burst, batch.space() + size, size);
}

uint64_t Transmitter::WindowLeft(const TransmitBatch& batch, uint64_t allowance) const {
  if (options_.reliable) return kMaxBurstBytes;
  const uint64_t limit = congestion_.window() + allowance;
  return limit - std::min(limit, recovery_.in_flight() + batch.weight());
}

bool Transmitter::CanTrack(const TransmitBatch& batch) const {
  return recovery_.room() > batch.size();
}

// Fits as much of `range` as one burst holds.
SentBurst Transmitter::PlanBurst(Cargo cargo, Range range, size_t first_payload,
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
wire::PacketHeader Transmitter::NumberPackets(wire::PacketKind kind, const SentBurst& burst) {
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

void Transmitter::OnSendOutcome(const SentBurst& burst, SendOutcome outcome) {
  if (outcome == SendOutcome::kSent) {
    counters_.packets_sent.Add(burst.packets);
    counters_.bytes_sent.Add(burst.size);
    if (options_.reliable) return OnSentReliably(burst);
    if (burst.is_resend) {
      counters_.packets_retransmitted.Add(burst.packets);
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
  if (options_.reliable) arrivals_.OweReceipt(now_);
  Requeue(burst, 0, burst.packets);
  if (burst.cargo == Cargo::kMtuProbe) path_.OnProbeUnsent();
  if (outcome == SendOutcome::kTooLarge && burst.datagram_size > wire::kMinDatagramSize) {
    path_.OnTooLarge(burst.datagram_size);
  } else {
    blocked_until_ = now_ + kBlockedPause;
  }
}

void Transmitter::OnSentReliably(const SentBurst& burst) {
  if (burst.cargo == Cargo::kAckOnly) return;
  receipts_.OnSent(now_, burst.first_number + burst.packets);
  heartbeat_at_ = After(now_, options_.heartbeat_interval);
  if (burst.cargo == Cargo::kBulk)
    server_.OnAcknowledged(burst.slice, burst.Payload(0, burst.packets));
}

void Transmitter::SendGoodbye(Instant now, GoodbyeReason reason, Link& link,
                              const LinkAddress& to) {
  now_ = now;
  TransmitBatch batch(resources_);
  // The peer may be waiting to hear that its last messages arrived.
  if (arrivals_.deadline() != kNever) AddFramesBurst(batch, {});
  for (size_t copy = 0; copy < kGoodbyeCopies; ++copy) {
    const SentBurst burst{.first_number = next_number_};
    const wire::PacketHeader header = NumberPackets(wire::PacketKind::kGoodbye, burst);
    batch.EndBurst(burst, wire::Put(wire::Put(batch.space(), header), reason),
                   wire::kMinDatagramSize);
  }
  link.Send(to, batch.bursts());
}

void Transmitter::OnReceipt(Instant now, const wire::Receipt& receipt) {
  if (receipts_.OnReceipt(now, receipt)) {
    last_acknowledged_ = now;
    counters_.smoothed_rtt_ns.Set(receipts_.smoothed_rtt().count());
  }
  if (receipt.delivered > sender_.acknowledged()) {
    sender_.OnAcknowledged({sender_.acknowledged(), receipt.delivered});
  }
}

void Transmitter::OnAck(Instant now, const wire::Ack& ack) {
  now_ = now;
  if (ack.header.largest >= recovery_.acknowledged_end()) last_acknowledged_ = now_;
  const Duration rtt = recovery_.OnAck(now_, ack);
  if (rtt != Duration::zero()) {
    congestion_.OnRtt(now_, rtt);
    counters_.smoothed_rtt_ns.Set(recovery_.smoothed_rtt().count());
  }
  recovery_.DetectLosses(now_);
  congestion_.Review(now_, next_number_);
}

void Transmitter::OnAcknowledged(const SentBurst& burst, size_t first, size_t last) {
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

void Transmitter::OnLost(const SentBurst& burst, size_t first, size_t last) {
  if (burst.cargo == Cargo::kMtuProbe) path_.OnProbeLost(burst.size);
  if (!burst.has_data()) return;
  Requeue(burst, first, last);
  const uint64_t number = burst.first_number + first;
  if (path_.OnDataLost(now_, burst.SizeOf(first), SizeAsBurst(burst), number, next_number_)) {
    counters_.black_holes.Add();
  }
  congestion_.OnLost(number, burst.Weight(first, last));
}

// It is bytes that are sent again, not packets, so they are cut to whatever size is right by then.
void Transmitter::Requeue(const SentBurst& burst, size_t first, size_t last) {
  if (burst.has_credit && first == 0) receiver_.OnCreditLost();
  if (burst.cargo == Cargo::kStream) sender_.OnLost(burst.Payload(first, last));
  if (burst.cargo == Cargo::kBulk) server_.OnLost(burst.slice, burst.Payload(first, last));
}

}  // namespace weft
