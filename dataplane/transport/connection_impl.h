// The parts of a Connection, joined. connection_receive.cc and connection_transmit.cc have a
// direction each.
#pragma once

#include "dataplane/transport/ack_tracker.h"
#include "dataplane/transport/congestion_control.h"
#include "dataplane/transport/connection.h"
#include "dataplane/transport/loss_recovery.h"
#include "dataplane/transport/message_stream.h"
#include "dataplane/transport/path_mtu.h"
#include "dataplane/transport/pull_server.h"
#include "dataplane/transport/puller.h"
#include "dataplane/transport/receipts.h"
#include "dataplane/transport/wire.h"

namespace weft {

class TransmitBatch;

class Connection::Impl final : private LossRecovery::Observer {
 public:
  Impl(const ConnectionOptions& options, ConnectionHandler& handler, TransportResources& resources,
       ConnectionCounters& counters, Instant now);

  void Receive(Instant now, const PacketRun& run);
  void Transmit(Instant now, Link& link, const LinkAddress& to);
  void SayGoodbye(GoodbyeReason reason, Link& link, const LinkAddress& to);

 private:
  friend class Connection;

  bool is_open() const { return state_ == ConnectionState::kOpen; }
  Instant ack_deadline() const {
    return options_.reliable ? receipts_.deadline() : acks_.deadline();
  }
  uint64_t next_arrival() const {
    return options_.reliable ? receipts_.next_number() : acks_.next_number();
  }
  void WakeUp() { deadline_ = Instant(); }

  // Each returns how many packets from the front of `bytes` it accepted. 0 rejects the first.
  size_t ReceivePackets(const wire::PacketHeader& header, ConstBytes bytes, size_t datagram_size);
  size_t ReceiveBulk(ConstBytes bytes, size_t datagram_size);
  size_t ReceiveFrames(const wire::PacketHeader& header, ConstBytes body);
  void Accept(const wire::PacketHeader& header, size_t packets, bool needs_ack);
  void ReceiveAck(const wire::Ack& ack);
  bool FitsLink(const wire::PacketHeader& header, const wire::Frames& frames) const;
  void ReceiveReceipt(const wire::Receipt& receipt);
  bool ReceiveRecord(wire::RecordKind kind, ConstBytes record);

  void OnAcknowledged(const SentBurst& burst, size_t first, size_t last) override;
  void OnLost(const SentBurst& burst, size_t first, size_t last) override;
  void Requeue(const SentBurst& burst, size_t first, size_t last);

  void AddStream(TransmitBatch& batch);
  void AddFramesBurst(TransmitBatch& batch, Range range);
  void AddBulk(TransmitBatch& batch);
  void AddBulkBurst(TransmitBatch& batch, const PullServer::Sendable& sendable);
  void AddProbes(TransmitBatch& batch);
  void AddProbe(TransmitBatch& batch, Cargo cargo, size_t size);
  uint64_t WindowLeft(const TransmitBatch& batch, uint64_t allowance) const;
  bool CanTrack(const TransmitBatch& batch) const;
  SentBurst PlanBurst(Cargo cargo, Range range, size_t first_payload, size_t later_payload) const;
  wire::PacketHeader NumberPackets(wire::PacketKind kind, const SentBurst& burst);
  void OnSendOutcome(const SentBurst& burst, SendOutcome outcome);
  void OnSentReliably(const SentBurst& burst);
  void Trim();

  const ConnectionOptions options_;
  ConnectionHandler& handler_;
  ConnectionCounters& counters_;
  ConnectionState state_ = ConnectionState::kOpen;
  Instant now_;  // Of the call in progress.
  Instant deadline_;
  Instant blocked_until_;
  Instant heartbeat_at_;
  Instant last_heard_;
  Instant last_acknowledged_;
  uint64_t next_number_ = 0;
  uint64_t peak_in_flight_ = 0;  // Just after data was last sent.
  uint64_t weight_since_ack_request_ = 0;

  // Order, reassembly and credit, which every link needs.
  StreamSender sender_;
  StreamReceiver receiver_;
  Puller puller_;
  PullServer server_;

  Receipts receipts_;  // Only on a reliable link.

  // What a lossy link needs besides. On a reliable one, these hear of no packet.
  AckTracker acks_;
  LossRecovery recovery_;
  CongestionControl congestion_;
  PathMtu path_;
};

}  // namespace weft
