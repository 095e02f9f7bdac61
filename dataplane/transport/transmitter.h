// The sending half of a connection. It numbers packets, fills them from the stream and from the
// slices that the peer has asked for, and learns their fate from the peer's acknowledgements.
#pragma once

#include <cstdint>

#include "dataplane/link/link.h"
#include "dataplane/transport/congestion_control.h"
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
  Transmitter(const ConnectionOptions& options, TransportResources& resources,
              ConnectionCounters& counters, StreamSender& sender, PullServer& server,
              ReceivedPackets& arrivals, StreamReceiver& receiver, Instant now);

  // Whether the packet numbers are about to run out.
  bool exhausted() const { return next_number_ >= wire::kPacketNumberLimit - kNumbersInReserve; }
  // The link has refused a burst, and Transmit must not be called before this time.
  Instant blocked_until() const { return blocked_until_; }
  // When a packet last showed that the peer hears us.
  Instant last_acknowledged() const { return last_acknowledged_; }

  // Sends one bounded batch: acknowledgements and the stream first, then bulk, then probes.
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

  void AddStream(TransmitBatch& batch);
  void AddFramesBurst(TransmitBatch& batch, Range range);
  void AddBulk(TransmitBatch& batch);
  void AddBulkBurst(TransmitBatch& batch, const PullServer::Sendable& sendable);
  // Returns whether it added a heartbeat.
  bool AddProbes(TransmitBatch& batch);
  void AddProbe(TransmitBatch& batch, Cargo cargo, size_t size);
  uint64_t WindowLeft(const TransmitBatch& batch, uint64_t allowance) const;
  bool CanTrack(const TransmitBatch& batch) const;
  SentBurst PlanBurst(Cargo cargo, Range range, size_t first_payload, size_t later_payload) const;
  wire::PacketHeader NumberPackets(wire::PacketKind kind, const SentBurst& burst);
  void OnSendOutcome(const SentBurst& burst, SendOutcome outcome);
  void OnSentReliably(const SentBurst& burst);

  void OnAcknowledged(const SentBurst& burst, size_t first, size_t last) override;
  void OnLost(const SentBurst& burst, size_t first, size_t last) override;
  void Requeue(const SentBurst& burst, size_t first, size_t last);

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
  uint64_t peak_in_flight_ = 0;  // What was in flight just after data was last sent.
  uint64_t weight_since_ack_request_ = 0;

  Receipts receipts_;  // Only a reliable link uses it.
  // Only a lossy link uses these. On a reliable one they hear of no packet.
  LossRecovery recovery_;
  CongestionControl congestion_;
  PathMtu path_;
};

}  // namespace weft
