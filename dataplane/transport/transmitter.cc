#include "dataplane/transport/transmitter.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "dataplane/transport/transmit_batch.h"

namespace weft {
namespace {

// A stream with no more than this under way waits for nothing, so small messages pass bulk.
constexpr uint64_t kSparseStream = 4 * kKiB;
// From this many bytes a second on, batches take turns on the flows. EC2 caps one at 5 Gb/s.
constexpr double kSpreadingRate = 2e9 / 8;
// A peer that acknowledges nothing for this long, and a few round trips, may be deaf to one flow.
constexpr Duration kSuspiciousSilence = std::chrono::milliseconds(200);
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

bool IsLarge(const TransmitBatch& batch) { return batch.weight() >= kMaxBurstBytes / 2; }

}  // namespace

Transmitter::Transmitter(const ConnectionOptions& options, TransportResources& resources,
                         Tenant& tenant, ConnectionCounters& counters, StreamSender& sender,
                         PullServer& server, ReceivedPackets& arrivals, StreamReceiver& receiver,
                         Instant now)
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
      congestion_(tenant, options.rivals, options.clock_offset),
      path_(options.max_datagram_size, /*is_known=*/options.reliable, options.trailer_size),
      flows_(options.flows, options.local_id) {
  SetGauges();
}

// All that a lone packet passes through is compiled into this one function.
[[gnu::flatten]] Transmitter::Outcome Transmitter::Transmit(Instant now, Link& link,
                                                            const LinkAddress& to) {
  now_ = now;
  const Range range = sender_.Sendable();
  return IsLone(range) ? Outcome{SendLone(range, link, to)} : SendBatch(link, to);
}

bool Transmitter::IsLone(Range range) {
  return range.size() != 0 && range.size() <= path_.datagram_size() - wire::kMaxFramesOverhead &&
         !sender_.is_resending() && !has_more_than_stream() && now_ < recovery_.loss_deadline() &&
         recovery_.room() != 0 &&
         (IsSparse(range.size()) ||
          Admit(0, range.size(), wire::kStreamHeaderSize) == range.size());
}

// A small message waits for this, and setting up a batch would take longer than all of it.
Instant Transmitter::SendLone(Range range, Link& link, const LinkAddress& to) {
  std::byte* const start = resources_.send_buffer().data();
  const std::byte* end =
      WriteStream(range, WriteAcknowledgement(start + sizeof(wire::PacketHeader)));
  const auto size = static_cast<uint16_t>(end - start);
  const auto payload = static_cast<uint16_t>(range.size());
  const SentBurst burst{.first_number = next_number_,
                        .sent_at = now_,
                        .offset = range.begin,
                        .payload_size = payload,
                        .first_payload = payload,
                        .size = size,
                        .datagram_size = size,
                        .cargo = Cargo::kStream};
  wire::Put(start, NumberPackets(wire::PacketKind::kFrames, burst));
  sender_.MarkSent(range.end);
  stream_lead_ = 0;

  WatchSilence(link);
  const uint8_t flow = flows_.home();
  OutgoingBurst outgoing{{start, size}, size};
  flow == 0 ? link.Send(to, {&outgoing, 1}) : link.Send(to.OnFlow(flow), {&outgoing, 1});
  if (outgoing.outcome != SendOutcome::kSent) [[unlikely]] {
    OnRefused(SentBurst(burst), outgoing.outcome);
    return {};
  }
  OnSent(burst, flow);
  return NextTimer();
}

[[gnu::noinline]] Transmitter::Outcome Transmitter::SendBatch(Link& link, const LinkAddress& to) {
  if (recovery_.loss_deadline() <= now_) recovery_.DetectLosses(now_);
  server_.SendVerdicts();

  TransmitBatch batch(resources_);
  AddStream(batch);
  if (server_.has_work()) AddBulk(batch);
  bool more = !batch.has_room() || (IsLarge(batch) && sender_.Sendable().size() != 0);
  const bool was_idle = AddProbes(batch);
  if (batch.size() != 0) {
    WatchSilence(link);
    const bool spreads = IsWorthSpreading(batch);
    more |= !Send(batch, spreads ? flows_.Next() : flows_.home(), link, to);
    if (spreads) TryFlows(link, to);
  }
  more |= server_.SendVerdicts();
  SetGauges();
  return {more ? Instant() : std::min(NextTimer(), NextRelease()), was_idle};
}

void Transmitter::SetGauges() {
  counters_.congestion_window_bytes.Set(options_.reliable ? 0 : congestion_.window());
  counters_.datagram_size.Set(path_.datagram_size());
}

bool Transmitter::Send(TransmitBatch& batch, uint8_t flow, Link& link, const LinkAddress& to) {
  link.Send(flow == 0 ? to : to.OnFlow(flow), batch.bursts());
  bool sent_all = true;
  for (size_t i = 0; i < batch.size(); ++i) {
    const SendOutcome outcome = batch.bursts()[i].outcome;
    if (outcome == SendOutcome::kSent) [[likely]] {
      OnSent(batch.record(i), flow);
    } else {
      OnRefused(batch.record(i), outcome);
      sent_all = false;
    }
  }
  return sent_all;
}

bool Transmitter::IsSparse(uint64_t bytes) const {
  return recovery_.in_flight() - recovery_.bulk_in_flight() + bytes <= kSparseStream;
}

void Transmitter::AddStream(TransmitBatch& batch) {
  while (batch.has_room() && CanTrack(batch)) {
    Range range = sender_.Sendable();
    if (range.size() == 0) break;
    // The kernel takes half as long over a short burst as over a full one. So a long stream's tail
    // waits for the next call, by which more may have joined it.
    if (IsLarge(batch) && range.size() < batch.record(batch.size() - 1).payload_size) break;
    if (!IsSparse(batch.weight() + range.size())) {
      // When both have more than may go, the stream and bulk get half each.
      if (stream_lead_ > 0 && server_.has_work()) break;
      range.end = range.begin + Admit(batch.weight(), range.size(), wire::kStreamHeaderSize);
      if (range.size() == 0) break;
    }
    const uint64_t before = batch.weight();
    AddFramesBurst(batch, range);
    if (!server_.has_work()) {
      stream_lead_ = 0;
    } else if (stream_lead_ <= 0) {
      stream_lead_ += static_cast<int64_t>(batch.weight() - before);
    }
  }
  if (arrivals_.deadline() <= now_ || (receiver_.owes_credit() && CanTrack(batch))) {
    AddFramesBurst(batch, {});
  }
}

// One is owed only before a call's first burst, so recovery_ knows of every packet before it.
std::byte* Transmitter::WriteAcknowledgement(std::byte* out) {
  if (arrivals_.deadline() == kNever) return out;
  return arrivals_.WriteFrame(now_, receiver_.delivered(), recovery_.OldestPending(next_number_),
                              out);
}

inline std::byte* Transmitter::WriteStream(Range range, std::byte* out) const {
  out = wire::Put(wire::Put(out, wire::FrameType::kStream), range.begin);
  return sender_.buffer().CopyOut(range.begin, range.size(), out);
}

// Sends the front of `range`, which may be empty, with any acknowledgement and credit that is owed.
void Transmitter::AddFramesBurst(TransmitBatch& batch, Range range) {
  std::byte* const start = batch.space();
  std::byte* out = WriteAcknowledgement(start + sizeof(wire::PacketHeader));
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
    out = WriteStream(burst.Payload(i, i + 1), out);
  }
  if (range.size() != 0) sender_.MarkSent(range.begin + burst.payload_size);
  batch.EndBurst(burst, out, datagram_size);
}

void Transmitter::AddBulk(TransmitBatch& batch) {
  while (server_.has_work() && batch.has_room() && CanTrack(batch)) {
    const uint64_t most = Admit(batch.weight(), kMaxBurstBytes, sizeof(wire::BulkHeader));
    if (most == 0) return;
    std::optional<PullServer::Sendable> sendable = server_.Next();
    if (!sendable) return;
    sendable->range.end = sendable->range.begin + std::min(sendable->range.size(), most);
    const uint64_t before = batch.weight();
    AddBulkBurst(batch, *sendable);
    stream_lead_ -= static_cast<int64_t>(batch.weight() - before);
    if (sender_.Sendable().size() == 0) stream_lead_ = std::max<int64_t>(stream_lead_, 0);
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

uint64_t Transmitter::Admit(uint64_t taken, uint64_t wanted, size_t header_size) {
  if (options_.reliable) return wanted;
  const uint64_t window = congestion_.window();
  const uint64_t allowed =
      std::min(window - std::min(window, recovery_.in_flight()), congestion_.pacer().Budget(now_));
  const uint64_t left = allowed - std::min(allowed, taken);
  if (left >= wanted) return wanted;
  if (left < congestion_.good_burst()) {
    congestion_.OnHeldBack();
    return 0;
  }
  // A short packet costs the path nearly as much as a full one.
  const size_t payload = path_.datagram_size() - header_size;
  return left < payload ? left : left - left % payload;
}

Instant Transmitter::NextRelease() const {
  if (!has_data()) return kNever;
  if (options_.reliable) return {};
  const uint64_t burst = congestion_.good_burst();
  if (recovery_.in_flight() + burst > congestion_.window() || recovery_.room() == 0) return kNever;
  return congestion_.pacer().ReadyAt(burst);
}

void Transmitter::WatchSilence(Link& link) {
  const Instant silent_since = std::max(recovery_.waiting_since(), last_acknowledged_);
  if (now_ - silent_since > kSuspiciousSilence + 4 * recovery_.smoothed_rtt()) [[unlikely]] {
    // The peer has just answered a handshake, so it may be a new process behind a NAT that still
    // takes all our flows to the old one.
    if (recovery_.acknowledged_end() == 0 && !std::exchange(renewed_flows_, true)) {
      link.RenewFlows();
    }
    flows_.OnSilence(now_);
  }
}

bool Transmitter::IsWorthSpreading(const TransmitBatch& batch) const {
  return IsLarge(batch) && congestion_.bytes_per_second() >= kSpreadingRate;
}

void Transmitter::TryFlows(Link& link, const LinkAddress& to) {
  counters_.flows.Set(flows_.working());
  const std::optional<uint8_t> flow = flows_.TakeTrial(now_);
  if (!flow) return;
  TransmitBatch batch(resources_);
  AddProbe(batch, Cargo::kPing, kPingSize);
  Send(batch, *flow, link, to);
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
  if (burst.has_data()) weight_since_ack_request_ += burst.weight();
  const uint64_t weight_per_ack =
      options_.reliable ? kMaxWeightPerAck : std::min(congestion_.window() / 4, kMaxWeightPerAck);
  const bool ack_now =
      kind == wire::PacketKind::kProbe ||
      (burst.has_data() && (burst.is_resend || weight_since_ack_request_ >= weight_per_ack));
  if (ack_now) weight_since_ack_request_ = 0;
  next_number_ += burst.packets;
  return wire::PacketHeader::Make(kWireVersion, kind, ack_now ? wire::kAckNow : 0,
                                  burst.first_number, options_.remote_id);
}

void Transmitter::OnSent(const SentBurst& burst, uint8_t flow) {
  counters_.packets_sent.Add(burst.packets);
  counters_.bytes_sent.Add(burst.size);
  if (burst.cargo == Cargo::kAckOnly) return;
  heartbeat_at_ = After(now_, options_.heartbeat_interval);
  if (options_.reliable) return OnSentReliably(burst);
  if (burst.is_resend) counters_.packets_retransmitted.Add(burst.packets);
  recovery_.OnSent(burst, flow);
  if (!burst.has_data()) return;
  path_.OnDataSent(now_);
  congestion_.OnSent(now_, burst.weight(), recovery_.in_flight());
}

[[gnu::noinline]] void Transmitter::OnRefused(const SentBurst& burst, SendOutcome outcome) {
  // The burst may have had a receipt, and no later packet of the peer's need call for another.
  if (options_.reliable) arrivals_.OweReceipt(now_);
  Requeue(burst, burst.whole());
  if (burst.cargo == Cargo::kMtuProbe) path_.OnProbeUnsent();
  if (outcome == SendOutcome::kTooLarge && burst.datagram_size > wire::kMinDatagramSize) {
    path_.OnTooLarge(burst.datagram_size);
  } else {
    blocked_until_ = now_ + kBlockedPause;
  }
}

void Transmitter::OnSentReliably(const SentBurst& burst) {
  receipts_.OnSent(now_, burst.first_number + burst.packets);
  if (burst.cargo == Cargo::kBulk) server_.OnAcknowledged(burst.slice, burst.whole().payload);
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
  link.Send(to.OnFlow(flows_.home()), batch.bursts());
}

void Transmitter::OnReceipt(Instant now, const wire::Receipt& receipt) {
  if (receipts_.OnReceipt(now, receipt)) {
    last_acknowledged_ = now;
    counters_.smoothed_rtt_ns.Set(receipts_.smoothed_rtt().count());
    counters_.min_rtt_ns.Set(least_round_trip().count());
  }
  if (receipt.delivered > sender_.acknowledged()) {
    sender_.OnAcknowledged({sender_.acknowledged(), receipt.delivered});
  }
}

void Transmitter::OnAck(Instant now, const wire::Ack& ack) {
  now_ = now;
  if (ack.header.largest >= recovery_.acknowledged_end()) last_acknowledged_ = now_;
  const LossRecovery::Sample sample = recovery_.OnAck(now_, ack);
  if (sample.round_trip != Duration::zero()) {
    congestion_.OnRoundTrip(now_, sample.sent_at, sample.round_trip);
    counters_.min_rtt_ns.Set(congestion_.least_round_trip().count());
    counters_.smoothed_rtt_ns.Set(recovery_.smoothed_rtt().count());
  }
  recovery_.DetectLosses(now_);
  congestion_.Review(now_);
  SetGauges();
}

void Transmitter::OnAcknowledged(const SentBurst& burst, const SentPart& part) {
  flows_.OnAcknowledged(burst.flow);
  if (burst.cargo == Cargo::kMtuProbe) path_.OnProbeAcknowledged(burst.size);
  if (!burst.has_data()) return;
  if (burst.cargo == Cargo::kStream) {
    sender_.OnAcknowledged(part.payload);
  } else {
    server_.OnAcknowledged(burst.slice, part.payload);
  }
  path_.OnDataAcknowledged(part.first_size, SizeAsBurst(burst));
  congestion_.OnAcknowledged(burst.sent_at, part.weight);
}

void Transmitter::OnLost(const SentBurst& burst, const SentPart& part) {
  if (burst.cargo == Cargo::kMtuProbe) path_.OnProbeLost(burst.size);
  if (!burst.has_data()) return;
  if (part.packets == burst.packets) flows_.OnLost(burst.flow);
  Requeue(burst, part);
  const uint64_t number = burst.first_number + part.first;
  if (path_.OnDataLost(now_, part.first_size, SizeAsBurst(burst), number, next_number_)) {
    counters_.black_holes.Add();
  }
  congestion_.OnLost(burst.sent_at, part.weight);
}

// It is bytes that are sent again, not packets, so they are cut to whatever size is right by then.
void Transmitter::Requeue(const SentBurst& burst, const SentPart& part) {
  if (burst.has_credit && part.first == 0) receiver_.OnCreditLost();
  if (burst.cargo == Cargo::kStream) sender_.OnLost(part.payload);
  if (burst.cargo == Cargo::kBulk) server_.OnLost(burst.slice, part.payload);
}

}  // namespace weft
