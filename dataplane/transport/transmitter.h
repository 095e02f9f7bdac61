// The sending half of a connection. It numbers packets, fills them from the stream and from the
// slices that the peer has asked for, and learns their fate from the peer's acknowledgements.
#pragma once

#include <algorithm>
#include <cstdint>

#include "dataplane/link/link.h"
#include "dataplane/transport/congestion_control.h"
#include "dataplane/transport/flows.h"
#include "dataplane/transport/loss_recovery.h"
#include "dataplane/transport/message_stream.h"
#include "dataplane/transport/path_mtu.h"
#include "dataplane/transport/pull_server.h"
#include "dataplane/transport/receipts.h"
#include "dataplane/transport/received_packets.h"

namespace weft {

class TransmitBatch;

class Transmitter final : private LossRecovery::Observer {
 public:
  struct Outcome {
    Instant next_due;
    bool was_idle = false;  // It had nothing to send but a heartbeat.
  };

  // It sends the bytes of `sender` and `server`, and the acknowledgements and credit that
  // `arrivals` and `receiver` owe. All references must outlive it.
  Transmitter(const ConnectionOptions& options, TransportResources& resources, Tenant& tenant,
              ConnectionCounters& counters, StreamSender& sender, PullServer& server,
              ReceivedPackets& arrivals, StreamReceiver& receiver, Instant now);

  // Whether the packet numbers are about to run out.
  bool exhausted() const { return next_number_ >= wire::kPacketNumberLimit - kNumbersInReserve; }
  // The link has refused a burst, and Transmit must not be called before this time.
  Instant blocked_until() const { return blocked_until_; }
  // When a packet last showed that the peer hears us.
  Instant last_acknowledged() const { return last_acknowledged_; }
  // It is zero until it has been measured.
  Duration least_round_trip() const {
    return options_.reliable ? receipts_.least_round_trip() : congestion_.least_round_trip();
  }
  // So many unsent bytes in the stream keep the path busy until the next Transmit.
  uint64_t stream_backlog_wanted() const {
    const uint64_t burst = good_burst();
    return burst < kMaxBurstBytes ? 2 * burst : kFullBurstsAhead * burst;
  }

  // When Transmit is next due, as far as the packets that have just arrived decide it.
  Instant DueAfterArrivals() const {
    const bool may_send = sender_.Sendable().size() != 0 || has_more_than_stream();
    return may_send ? Instant() : NextTimer();
  }

  // Sends one bounded batch: acknowledgements first, then the stream and bulk, then probes.
  Outcome Transmit(Instant now, Link& link, const LinkAddress& to);
  void SendGoodbye(Instant now, GoodbyeReason reason, Link& link, const LinkAddress& to);

  // Whether any acknowledgement among `frames` is of this link's kind, and names only what was
  // sent.
  bool IsPlausible(const wire::PacketHeader& header, const wire::Frames& frames) const {
    if (frames.receipt) {
      return options_.reliable && frames.receipt->next_number <= next_number_ &&
             frames.receipt->delivered <= sender_.Sendable().begin;
    }
    return !frames.has_ack || (!options_.reliable && frames.ack.header.largest < next_number_ &&
                               frames.ack.header.oldest_pending <= header.number());
  }
  // Each takes a frame that IsPlausible has passed.
  void OnAck(Instant now, const wire::Ack& ack);
  void OnReceipt(Instant now, const wire::Receipt& receipt);

 private:
  // This is more than one Transmit and a goodbye can use.
  static constexpr uint64_t kNumbersInReserve = 4096;
  // On a fast path, this many bursts make up a batch.
  static constexpr uint64_t kFullBurstsAhead = 4;

  bool has_data() const { return server_.has_work() || sender_.Sendable().size() != 0; }
  // Whether anything but the stream and acknowledgements waits to be sent.
  bool has_more_than_stream() const {
    return server_.has_work() || server_.owes_verdicts() || receiver_.owes_credit() ||
           path_.ProbeSize() != 0;
  }
  Instant NextTimer() const {
    return std::min(std::min(arrivals_.deadline(), heartbeat_at_),
                    std::min(recovery_.loss_deadline(), recovery_.probe_deadline()));
  }

  // Whether one packet with `range` of the stream is all that there is to do, and may go now.
  bool IsLone(Range range);
  Instant SendLone(Range range, Link& link, const LinkAddress& to);
  Outcome SendBatch(Link& link, const LinkAddress& to);

  // Whether the stream may add this much to what it has in flight, whatever the window says.
  bool IsSparse(uint64_t bytes) const;
  void AddStream(TransmitBatch& batch);
  // Each writes a frame at `out`, and returns its end. An acknowledgement is left out unless owed.
  std::byte* WriteAcknowledgement(std::byte* out);
  std::byte* WriteStream(Range range, std::byte* out) const;
  void AddFramesBurst(TransmitBatch& batch, Range range);
  void AddBulk(TransmitBatch& batch);
  void AddBulkBurst(TransmitBatch& batch, const PullServer::Sendable& sendable);
  // Returns whether it added a heartbeat.
  bool AddProbes(TransmitBatch& batch);
  void AddProbe(TransmitBatch& batch, Cargo cargo, size_t size);
  uint64_t good_burst() const {
    return options_.reliable ? kMaxBurstBytes : congestion_.good_burst();
  }
  // How many of `wanted` bytes the window and the pacer let follow those `taken`. It is 0 if that
  // would be less than a good burst, and less than is wanted.
  uint64_t Admit(uint64_t taken, uint64_t wanted, size_t header_size);
  // When the pacer releases what waits. It is kNever if only an acknowledgement can.
  Instant NextRelease() const;
  // Moves to another flow if the peer has long been silent.
  void WatchSilence(Link& link);
  bool IsWorthSpreading(const TransmitBatch& batch) const;
  // Pings on a flow that is not known to work, if that is due.
  void TryFlows(Link& link, const LinkAddress& to);
  // False if the link refused any of it.
  bool Send(TransmitBatch& batch, uint8_t flow, Link& link, const LinkAddress& to);
  bool CanTrack(const TransmitBatch& batch) const;
  SentBurst PlanBurst(Cargo cargo, Range range, size_t first_payload, size_t later_payload) const;
  wire::PacketHeader NumberPackets(wire::PacketKind kind, const SentBurst& burst);
  void OnSent(const SentBurst& burst, uint8_t flow);
  void OnRefused(const SentBurst& burst, SendOutcome outcome);
  void OnSentReliably(const SentBurst& burst);
  void SetGauges();

  void OnAcknowledged(const SentBurst& burst, const SentPart& part) override;
  void OnLost(const SentBurst& burst, const SentPart& part) override;
  void Requeue(const SentBurst& burst, const SentPart& part);

  const ConnectionOptions options_;
  TransportResources& resources_;
  ConnectionCounters& counters_;
  StreamSender& sender_;
  PullServer& server_;
  ReceivedPackets& arrivals_;
  StreamReceiver& receiver_;

  Instant now_;  // The time of the call in progress.
  Instant blocked_until_;
  Instant heartbeat_at_;
  Instant last_acknowledged_;
  uint64_t next_number_ = 0;
  // While both have bytes waiting, the stream has sent this many more than bulk.
  int64_t stream_lead_ = 0;
  uint64_t weight_since_ack_request_ = 0;

  Receipts receipts_;  // Only a reliable link uses it.
  // Only a lossy link uses these. On a reliable one they hear of no packet.
  LossRecovery recovery_;
  CongestionControl congestion_;
  PathMtu path_;
  Flows flows_;
  bool renewed_flows_ = false;
};

}  // namespace weft
